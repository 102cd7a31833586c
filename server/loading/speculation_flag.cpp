#include "server/loading/speculation_flag.h"

#include "model_runner/checkpoint/config.h"
#include "scheduler/counters.h"

namespace windlass {

Speculation read_speculation(const std::string& text) {
  if (text == "off" || text == "false" || text == "None" || text.empty()) return {};  // YAML reads off as false
  try {
    const Config config = Config::parse(text, "the setting");
    for (const std::string& key : config.keys()) {
      const bool names_ngram = (key == "method" || key == "model") && config.get<std::string>(key).starts_with("ngram");
      if (names_ngram || key == "num_speculative_tokens" || key == "prompt_lookup_min" || key == "prompt_lookup_max")
        continue;
      config.refuse(key, "is not supported: the only method is ngram");
    }
    const int most = config.size("num_speculative_tokens", Speculation().most_drafts);
    if (most > kMostDrafts) config.refuse("num_speculative_tokens", "must be at most " + std::to_string(kMostDrafts));
    const int shortest = config.size("prompt_lookup_min", 2);
    return {[shortest](const Request& request, int) { return make_ngram_drafter(request, shortest); }, most};
  } catch (const CheckpointError& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace windlass
