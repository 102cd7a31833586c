#include "ops/instruction_sets.h"

#include <sys/auxv.h>

#include <stdexcept>
#include <string>

namespace windlass::cpu {

// Those of other architectures are declared but never named.
#define WINDLASS_DECLARE_KERNELS(set) \
  namespace set {                     \
  extern const Kernels kKernels;      \
  }
WINDLASS_DECLARE_KERNELS(baseline)
WINDLASS_DECLARE_KERNELS(avx2)
WINDLASS_DECLARE_KERNELS(avx2_vnni)
WINDLASS_DECLARE_KERNELS(avx512)
WINDLASS_DECLARE_KERNELS(avx512_vnni)
WINDLASS_DECLARE_KERNELS(avx512_bf16)
WINDLASS_DECLARE_KERNELS(neon_dot)

std::vector<InstructionSet> usable_instruction_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C, and every one with AVX-512 BW has F, CD, DQ and VL.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw");
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  if (has_vnni) sets.push_back({"avx512_vnni", &avx512_vnni::kKernels});
  if (has_vnni && __builtin_cpu_supports("avx512bf16")) {
    // bf16 dot products outrun widening to f32 on AMD's cores, and fall behind it on Intel's.
    sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(), {"avx512_bf16", &avx512_bf16::kKernels});
  }
  if (has_avx512) sets.push_back({"avx512", &avx512::kKernels});
  if (has_avx2 && __builtin_cpu_supports("avxvnni")) sets.push_back({"avx2_vnni", &avx2_vnni::kKernels});
  if (has_avx2) sets.push_back({"avx2", &avx2::kKernels});
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back({"neon_dot", &neon_dot::kKernels});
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
