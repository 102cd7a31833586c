// --speculative-config, in vLLM's form.
#pragma once

#include <string>

#include "server/loading/model_flags.h"

namespace windlass {

class Tokenizer;

struct SpeculationFlag {
  Speculation engine{};
  DrafterOptions::Head head = DrafterOptions::Head::unused;
  std::string model{};  // a draft model's folder, GGUF file or Hugging Face name
  std::string revision = "main";
  std::optional<std::string> quantization{};  // unset: converted as the model is
  std::optional<double> synthetic_rate{};
};

// `text` is "off" or a JSON object. Throws std::invalid_argument, naming what it does not take.
SpeculationFlag read_speculation(const std::string& text);

// Downloads the draft model, if there is one and it is missing.
DrafterOptions resolve_drafter(const SpeculationFlag& flag, const ModelFlags& model);
// Throws unless the draft model spells every token as `tokenizer` does.
void check_draft_tokenizer(const ModelOptions& options, const Tokenizer& tokenizer);
void log_speculation(const SpeculationFlag& flag, const ModelInfo& model);

}  // namespace windlass
