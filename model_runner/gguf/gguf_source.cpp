// A GGUF file, and its mmproj, as a model source.
#include <algorithm>

#include "model_runner/gguf/projector_file.h"
#include "model_runner/gguf/tokens.h"
#include "model_runner/gguf/translation.h"
#include "model_runner/model_source.h"

namespace windlass {
namespace gguf {
namespace {

// The converter drops axes of length 1, and gives a lone number one.
TensorShape squeezed(TensorShape shape) {
  std::erase(shape, 1);
  return shape;
}

const Type& commonest_type(const Container& file) {
  std::map<const Type*, std::int64_t> elements;
  for (const auto& [name, tensor] : file.tensors()) elements[tensor.type] += tensor.rows() * tensor.columns();
  return *std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

class GgufCheckpoint final : public Checkpoint {
 public:
  GgufCheckpoint(const Container& decoder, const Json& text, const std::optional<Container>& projector)
      : name_(decoder.name()) {
    // Nearly all quantised models were trained in bf16, and some overflow f16.
    const Type& type = commonest_type(decoder);
    type_ = type.coding ? DType::bf16 : type.floats;
    add_decoder_tensors(decoder, text, tensors_);
    if (!projector) return;
    add_tower_tensors(*projector, tensors_);
    name_ += " with " + projector->name();
  }

  DType type() const override { return type_; }

  bool has_module(const std::string& name) const override {
    const auto next = tensors_.lower_bound(name + ".");
    return next != tensors_.end() && next->first.starts_with(name + ".");
  }

  std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw CheckpointError(name_ + " lacks the tensor that transformers calls " + name);
    const NamedTensor& tensor = found->second;
    const auto* coded = dynamic_cast<const CodedSource*>(tensor.source.get());
    if (squeezed(tensor.shape) != squeezed(shape) || (coded != nullptr && tensor.shape != shape)) {
      throw CheckpointError(name_ + ": " + tensor.origin + " gives " + to_string(tensor.shape) + ", but should give " +
                            to_string(shape) + " by the file's settings");
    }
    return tensor.source;
  }

  std::optional<TensorShape> stored_shape(const std::string& name) const override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? std::nullopt : std::optional(found->second.shape);
  }

 private:
  std::string name_;
  DType type_;
  NamedTensors tensors_;
};

Json generation_config(const Container& file, const Tokens& tokens) {
  Json config = {{"eos_token_id", stop_tokens(file, tokens)}};
  const Keys keys(file, "general.sampling.");
  keys.copy<double>("temp", config, "temperature");
  keys.copy<std::int64_t>("top_k", config, "top_k");
  keys.copy<double>("top_p", config, "top_p");
  keys.copy<double>("min_p", config, "min_p");
  keys.copy<double>("penalty_repeat", config, "repetition_penalty");
  return config;
}

std::optional<Container> open_projector(const Container& decoder, const Tokens& tokens, const std::string& given) {
  if (given == "none") return {};
  return given.empty() ? find_projector(decoder, tokens) : Container(given);
}

}  // namespace
}  // namespace gguf

ModelSource open_gguf(const std::shared_ptr<const gguf::Container>& file, const std::string& projector_name) {
  const gguf::Container& decoder = *file;
  const gguf::Json text = decoder_config(decoder);
  const gguf::Tokens tokens(decoder);
  const std::optional<gguf::Container> projector = gguf::open_projector(decoder, tokens, projector_name);
  const gguf::Tower tower =
      projector ? tower_config(*projector, decoder, tokens, text) : gguf::Tower{text, gguf::Json::object()};
  const auto parse = [&](const gguf::Json& json) { return Config::parse(json.dump(), decoder.name()); };
  return {
      .config = parse(tower.config),
      .generation = parse(gguf::generation_config(decoder, tokens)),
      .image_processor = parse(tower.image_processor),
      .video_processor = parse(tower.image_processor),
      .open_checkpoint = [=](const Config&) { return std::make_unique<gguf::GgufCheckpoint>(*file, text, projector); },
      .format = gguf::commonest_type(decoder).coding ? "gguf" : ""};
}

}  // namespace windlass
