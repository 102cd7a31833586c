#include "model_runner/models/families.h"

namespace windlass {
namespace {

struct Family {
  const char* model_type;
  Architecture (*read)(const Settings&);
};

// clang-format off
constexpr Family kFamilies[] = {
    {"bert", bert},
    {"gemma3", gemma3},
    {"gemma3_text", gemma3_text},
    {"gemma4", gemma4},
    {"glm", glm},
    {"glm4", glm4},
    {"glm4_moe", glm4_moe},
    {"gpt_oss", gpt_oss},
    {"granite", granite},
    {"granitemoe", granitemoe},
    {"idefics3", idefics3},
    {"llama", llama},
    {"ministral3", ministral3},
    {"mistral", mistral},
    {"mistral3", mistral3},
    {"phi3", phi3},
    {"qwen2", qwen2},
    {"qwen2_vl", qwen2_vl},
    {"qwen2_5_vl", qwen2_5_vl},
    {"qwen3", qwen3},
    {"qwen3_5", qwen3_5},
    {"qwen3_5_text", qwen3_5},
    {"qwen3_5_moe", qwen3_5_moe},
    {"qwen3_5_moe_text", qwen3_5_moe},
    {"qwen3_moe", qwen3_moe},
    {"qwen3_vl", qwen3_vl},
    {"qwen3_vl_moe", qwen3_vl_moe},
    {"roberta", roberta},
    {"smolvlm", idefics3},
    {"xlm-roberta", roberta},
};
// clang-format on

const Family& find_family(const Config& config) {
  const auto model_type = config.get<std::string>("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (model_type == family.model_type) return family;
    known += (known.empty() ? "" : ", ") + std::string(family.model_type);
  }
  config.refuse("model_type", "is not supported. The families are " + known);
}

}  // namespace

Architecture read_architecture(const Settings& settings) { return find_family(settings.config).read(settings); }

}  // namespace windlass
