// MODEL as the folders that hold it.
#pragma once

#include "model_runner/adapted_model.h"
#include "server/loading/model_flags.h"

namespace windlass {

// resolve_model, and then the same for the base of an adapter.
ModelFolders resolve_folders(const ModelFlags& flags);

}  // namespace windlass
