// A kernel as parsed, and the state of a launch.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tests/gpu/h100/interpreter/interpreter.h"

namespace ptx {

using Mask = std::uint32_t;  // of lanes
using Lanes = std::array<std::uint64_t, 32>;

// Numbers and the addresses of variables are registers too, which nothing writes.
struct Operand {
  std::vector<int> registers;  // several for a vector
  std::int64_t offset = 0;     // of an address
};

struct Statement {
  std::vector<std::string> parts;  // of its name, between the dots
  std::vector<Operand> operands;

  const std::string& name() const { return parts.front(); }
  const std::string& type() const { return parts.back(); }
  bool has(std::string_view part) const { return std::ranges::count(parts, part) > 0; }
  int at(std::size_t operand) const { return operands.at(operand).registers.front(); }
};

struct Warp;
using Action = std::function<void(Warp&, Mask)>;

struct Instruction {
  std::string text;
  int guard = -1;
  bool is_negated = false;
  bool needs_whole_warp = false;
  bool ends = false;
  std::vector<int> targets;  // of a branch
  int selector = -1;         // among those
  Action action;
};

enum Special : std::uint8_t { kThread, kGroup, kGroups = kGroup + 3, kGroupSize = kGroups + 3, kSpecials };

struct Kernel {
  std::vector<Instruction> code;
  int registers = kSpecials;
  std::map<int, std::uint64_t> constants;  // by register
  std::vector<std::size_t> parameters;     // their offsets
  std::size_t parameter_bytes = 0;
  std::size_t shared_bytes = 1024;  // the driver's own come first
  std::size_t local_bytes = 0;
  std::string tables;  // the constant space
};

// It has read its source, and writes its target only when something waits for it.
struct Copy {
  std::uint64_t to = 0;
  std::string bytes;
};

struct MemoryBarrier {
  std::int64_t arrivals = 0;
  std::int64_t awaited_arrivals = 0;
  std::int64_t awaited_bytes = 0;
  std::uint32_t phase = 0;
  std::vector<Copy> copies{};
};

struct NamedBarrier {
  std::uint32_t warps = 0;
  std::uint32_t rounds = 0;
};

struct Grid {
  const Kernel& kernel;
  const Allocations& allocations;
  std::string parameters;
  std::uint64_t writes = 0;  // which tell waiting from a deadlock
};

struct Group {
  Grid* grid = nullptr;
  std::string shared;
  std::map<std::uint64_t, MemoryBarrier> memory_barriers;
  std::array<NamedBarrier, 16> barriers{};
  std::uint32_t live_warps = 0;
};

// Lanes that are at one instruction.
struct Path {
  int at = 0;
  Mask lanes = 0;
};

struct Warp {
  Group* group = nullptr;
  int index = 0;
  std::vector<Lanes> registers;
  std::string local;
  std::vector<Path> paths;
  std::deque<std::vector<Copy>> copies;  // by commit; the last is still open
  bool yields = false;
  int barrier = -1;  // that it waits at, until this round of it ends
  std::uint32_t round = 0;
};

template <class T>
T from_bits(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
std::uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<std::uint32_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

template <class Work>
void for_lanes(Mask lanes, Work work) {
  for (; lanes != 0; lanes &= lanes - 1) work(std::countr_zero(lanes));
}

// f16, bf16 or e4m3.
struct SmallFloat {
  explicit SmallFloat(std::string_view name);
  float widen(std::uint64_t bits) const { return (*values)[bits & (values->size() - 1)]; }
  std::uint64_t narrow(double value) const;

  int exponent_bits;
  int fraction_bits;
  const std::vector<float>* values;
};

std::byte* shared_at(Group& group, std::uint64_t address, std::size_t bytes, std::size_t alignment);

// Each is empty for a statement of another kind.
Action arithmetic_action(const Statement& statement);
Action conversion_action(const Statement& statement);
Action memory_action(const Statement& statement);
Action warp_action(const Statement& statement);
Action barrier_action(const Statement& statement);

}  // namespace ptx
