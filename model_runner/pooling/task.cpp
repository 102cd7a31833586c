#include "model_runner/pooling/task.h"

namespace windlass {

std::shared_ptr<const Pooling> read_pooling(const std::filesystem::path& /*folder*/, const Config& /*config*/,
                                            const ModelOptions& options, const Architecture& architecture,
                                            const Module& /*root*/) {
  if (options.runner != "pooling" && options.convert != "embed") return nullptr;
  const DecoderConfig& config = architecture.decoder.config;
  return std::make_shared<const Pooling>(
      Pooling{.max_length = config.max_positions, .state_width = config.hidden, .modes = {PoolingMode::last}});
}

Graph build_pooling_graph(const Architecture& architecture, const Pooling& /*pooling*/, const Module& root) {
  return {"text", {{port::kStates, final_states(architecture.decoder, root, 0)}}};
}

}  // namespace windlass
