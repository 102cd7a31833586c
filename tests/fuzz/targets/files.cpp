#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/gguf/tensor.h"
#include "model_runner/model.h"
#include "server/chat/tokenizer.h"
#include "server/flags/config_file.h"
#include "tests/fuzz/targets/input_file.h"

namespace windlass::fuzz {
namespace {

std::string as_safetensors(std::string_view input) {
  constexpr std::size_t kDataBytes = 64;
  if (!input.starts_with('{')) return std::string(input);
  const std::uint64_t length = input.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(input).append(kDataBytes, 'x');
}

}  // namespace

void safetensors(std::string_view input) {
  const InputFile file("model.safetensors", as_safetensors(input));
  std::unique_ptr<Checkpoint> checkpoint;
  if (!file.is_accepted_by<CheckpointError>([&] { checkpoint = open_safetensors(file.folder()); })) return;
  require(is_float(checkpoint->type()), "a checkpoint has a float type");
  std::shared_ptr<const WeightSource> source;
  try {
    source = checkpoint->tensor("w", {2, 4});
  } catch (const CheckpointError&) {
    return;
  }
  // A tensor that is given out lies within the file, so this must not throw.
  std::vector<std::byte> bytes(8 * size_of(source->stored_type()));
  source->read(0, 8, bytes.data());
}

void gguf_file(std::string_view input) {
  const InputFile file("model.gguf", input);
  std::optional<gguf::Container> container;
  if (!file.is_accepted_by([&] { container.emplace(file.path()); })) return;
  // A tensor that is given out lies within the file, so this must not throw.
  for (const auto& [name, stored] : container->tensors()) gguf::Tensor(name, stored).values();
  file.is_accepted_by([&] { load_model(file.path(), {.projector = "none"}); });
  file.is_accepted_by([&] { return Tokenizer(file.path()); });
}

void model_config(std::string_view input) {
  const InputFile file("config.json", input);
  file.is_accepted_by([&] { load_model(file.folder(), {.dummy_weights = true}); });
}

void sentencepiece_model(std::string_view input) {
  const InputFile file("tokenizer.model", input);
  file.is_accepted_by([&] { return Tokenizer(file.folder()); });
}

void config_file(std::string_view input) {
  const auto kind_of = [](const std::string& key) { return static_cast<ValueKind>(key.size() % 4); };
  for (const char* name : {"flags.toml", "flags.yaml"}) {
    const InputFile file(name, input);
    file.is_accepted_by<std::exception>([&] { read_config_file(file.path(), kind_of); });
  }
}

}  // namespace windlass::fuzz
