// The instruction sets that kernels were compiled for, and the choice among them.
#pragma once

#include <string_view>
#include <vector>

#include "ops/kernels/kernels.h"

namespace windlass::cpu {

struct InstructionSet {
  std::string_view name;
  const Kernels* kernels = nullptr;
};

// Those that this processor runs, fastest first.
std::vector<InstructionSet> usable_instruction_sets();

// The one called `name`, or the fastest if `name` is empty. Throws if this processor cannot run it.
InstructionSet choose_instruction_set(std::string_view name);

}  // namespace windlass::cpu
