// The SIMD CPU back end.
#pragma once

#include <memory>

#include "graph/backend.h"

namespace windlass {

struct CpuOptions {
  int threads = 0;  // 0 means one for each core this process may use
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

}  // namespace windlass
