#include "server/loading/model_folders.h"

#include "model_runner/checkpoint/adapter_files.h"

namespace windlass {

ModelFolders resolve_folders(const ModelFlags& flags) {
  const std::filesystem::path folder = resolve_model(flags);
  if (!is_adapter(folder)) return {folder};
  const AdapterBase named = read_adapter_base(folder);
  ModelFlags base = flags;
  base.model = named.name;
  base.hub.revision = named.revision;
  try {
    return {resolve_model(base), flags.loading.dummy_weights ? "" : folder};
  } catch (const std::exception& error) {
    throw std::runtime_error((folder / kAdapterConfig).string() + ": base_model_name_or_path: " + error.what());
  }
}

}  // namespace windlass
