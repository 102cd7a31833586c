#include "ops/instruction_sets.h"

#include <stdexcept>
#include <string>

namespace windlass::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}

std::vector<InstructionSet> usable_instruction_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2) sets.push_back({"avx2", &avx2::kKernels});
#endif
  sets.push_back({"baseline", &baseline::kKernels});
  return sets;
}

InstructionSet choose_instruction_set(std::string_view name) {
  std::string usable;
  for (const InstructionSet& set : usable_instruction_sets()) {
    if (name.empty() || set.name == name) return set;
    usable += (usable.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::runtime_error("WINDLASS_ISA is '" + std::string(name) + "', but this processor runs only: " + usable);
}

}  // namespace windlass::cpu
