// The text of the kernels, which the build embeds from gpu/kernels.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "gpu/runtime/device.h"

namespace windlass::gpu {

using KernelFiles = std::map<std::string_view, std::string_view>;
const KernelFiles& kernel_files();

// The spec's macros, then common.cl, then its file. Each file is included at most once.
std::string kernel_source(const KernelSpec& spec);

}  // namespace windlass::gpu
