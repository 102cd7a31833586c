// A folder as transformers saves it.
#include "model_runner/model_source.h"

namespace windlass {

// transformers 5 nests both processors' settings in processor_config.json. Earlier, each had a file, and videos
// without one took the images'.
ModelSource open_folder(const std::filesystem::path& folder) {
  ModelSource source{Config::read(folder / "config.json"), Config::read_if_present(folder / "generation_config.json")};
  const Config nested = Config::read_if_present(folder / "processor_config.json");
  const auto processor = [&](const char* key, const char* file) {
    return nested.has(key) ? nested.child(key) : Config::read_if_present(folder / file);
  };
  source.image_processor = processor("image_processor", "preprocessor_config.json");
  source.video_processor = processor("video_processor", "video_preprocessor_config.json");
  if (source.video_processor.empty()) source.video_processor = source.image_processor;
  source.open_checkpoint = [folder](const Config& config) {
    const Config quantization = stored_quantization(config);
    return quantization.empty() ? open_safetensors(folder) : open_quantised(folder, quantization);
  };
  return source;
}

}  // namespace windlass
