// The SIMD CPU back end.
#pragma once

#include <memory>
#include <string>

#include "graph/backend.h"

namespace windlass {

struct CpuOptions {
  int threads = 0;                // 0 means one for each core this process may use
  std::string instruction_set{};  // empty means WINDLASS_ISA or, without it, the fastest
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

}  // namespace windlass
