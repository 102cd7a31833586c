// The phases of kernels/arguments.h as the host holds them, with regions in place of addresses.
#pragma once

#include <array>

#include "gpu/kernels/arguments.h"
#include "gpu/runtime/device.h"

namespace windlass::gpu {

template <class Record>
struct Phase {
  Record record{};
  std::array<Region, std::extent_v<decltype(Record::at)>> at{};
};

using PreparePhase = Phase<args::Prepare>;
using ProductPhase = Phase<args::Product>;
using EpiloguePhase = Phase<args::Epilogue>;

static_assert(static_cast<int>(Activation::quick_gelu) == args::kQuickGelu);

constexpr int code_of(Activation function) { return static_cast<int>(function); }
constexpr int code_of(Pairing pairing) {
  return pairing == Pairing::rotate_half ? args::kRotateHalf : args::kInterleaved;
}

}  // namespace windlass::gpu
