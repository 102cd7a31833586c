// POST /v1/embeddings, in OpenAI's form, with vLLM's fields.
#include <openssl/evp.h>

#include <array>
#include <charconv>
#include <ctime>

#include "server/api/pooled_inputs.h"
#include "server/support/text.h"

namespace windlass {
namespace {

struct Format {
  std::size_t dimensions = 0;
  bool normalises = false;
  std::optional<DType> packed{};  // the type inside base64
};

Format read_format(const Call& call) {
  const int width = pooling_of(call).width();
  Format format{static_cast<std::size_t>(call.body["dimensions"].integer(1, width).value_or(width)),
                wants_normalising(call)};
  const Field encoding = call.body["encoding_format"];
  if (!encoding || encoding.one_of({"float", "base64"}) == "float") return format;
  if (const Field order = call.body["endianness"]) order.one_of({"native", "little"});
  const Field field = call.body["embed_dtype"];
  const std::string type = field ? field.one_of({"float32", "float16", "bfloat16"}) : "float32";
  format.packed = type == "float32" ? DType::f32 : type == "float16" ? DType::f16 : DType::bf16;
  return format;
}

std::vector<Request> read_inputs(const Call& call) {
  if (const Field messages = call.body["messages"]) messages.fail("is not supported: send text as 'input'");
  const Field input = call.body["input"];
  const bool is_batch = input.is_list() && (input.json().empty() || !input.json().front().is_number());
  const std::vector<Field> items = is_batch ? input.items(kMostPooledInputs) : std::vector{input};
  if (items.empty()) input.fail("is empty");
  PooledInputs inputs(call);
  for (const Field& item : items) {
    item.is_list() ? inputs.add_tokens(item.tokens(call.service.info().vocabulary)) : inputs.add_text(item.text());
  }
  return inputs.take();
}

// Json would hold each as a double, and print twice the digits.
void write_floats(const std::vector<float>& vector, std::string& out) {
  for (const float& value : vector) {
    std::array<char, 24> digits{};
    out += &value == vector.data() ? '[' : ',';
    const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    out += text;
    if (text.find_first_of(".e") == std::string_view::npos) out += ".0";  // typed clients want no integer
  }
  out += ']';
}

void write_base64(const std::vector<float>& vector, DType type, std::string& out) {
  std::vector<unsigned char> bytes(vector.size() * size_of(type));
  convert(vector.data(), DType::f32, bytes.data(), type, std::ssize(vector));
  std::vector<unsigned char> text(2 * bytes.size() + 4);
  const int length = EVP_EncodeBlock(text.data(), bytes.data(), static_cast<int>(bytes.size()));
  out += '"';
  out.append(reinterpret_cast<const char*>(text.data()), length);
  out += '"';
}

std::string write_reply(const std::string& model, const Format& format, Pooled pooled) {
  std::string out = dump({{"id", random_id("embd-")},
                          {"object", "list"},
                          {"created", std::time(nullptr)},
                          {"model", model},
                          {"usage", pooled_usage(pooled.tokens)}});
  out.pop_back();
  for (std::size_t index = 0; index < pooled.vectors.size(); ++index) {
    std::vector<float> vector = std::move(pooled.vectors[index]);
    vector.resize(format.dimensions);
    if (format.normalises) scale_to_unit_length(vector);
    out += index == 0 ? R"(,"data":[)" : ",";
    out += R"({"index":)" + std::to_string(index) + R"(,"object":"embedding","embedding":)";
    format.packed ? write_base64(vector, *format.packed, out) : write_floats(vector, out);
    out += '}';
  }
  out += "]}";
  return out;
}

}  // namespace

void embeddings(const Call& call) {
  if (pooling_of(call).task != PoolingTask::embed) {
    throw ApiError(400,
                   "This model scores pairs, so it cannot serve " + call.path + ". It serves /v1/rerank and /v1/score.",
                   "model");
  }
  const Format format = read_format(call);
  pool(call, read_inputs(call), std::bind_front(write_reply, call.model, format));
}

}  // namespace windlass
