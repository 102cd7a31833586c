// Loads, stores, atomics, asynchronous copies and the barriers in local memory that those complete.
#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

using U = std::uint64_t;

Space space_of(const Statement& s) {
  if (s.has("shared") || s.has("shared::cta")) return Space::shared;
  if (s.has("local")) return Space::local;
  if (s.has("param")) return Space::parameter;
  if (s.has("const")) return Space::constant;
  return s.has("global") ? Space::global : Space::generic;
}

std::byte* within(const char* memory, std::size_t size, U address, std::size_t bytes) {
  if (address > size || bytes > size - address) throw std::runtime_error("an access out of bounds");
  return reinterpret_cast<std::byte*>(const_cast<char*>(memory)) + address;
}

std::byte* locate(Warp& warp, int lane, Space space, U address, std::size_t bytes, std::size_t alignment) {
  const Grid& grid = *warp.group->grid;
  if (address % alignment != 0) throw std::runtime_error("a misaligned access");
  const std::size_t stack = grid.kernel.local_bytes;
  switch (space) {
    case Space::shared: return shared_at(*warp.group, address, bytes, alignment);
    case Space::local: return within(warp.local.data() + lane * stack, stack, address, bytes);
    case Space::parameter: return within(grid.parameters.data(), grid.parameters.size(), address, bytes);
    case Space::constant: return within(grid.kernel.tables.data(), grid.kernel.tables.size(), address, bytes);
    case Space::generic:
    case Space::global: break;
  }
  if (const auto other = static_cast<Space>(address >> kSpaceShift); other != Space::global)
    return locate(warp, lane, other, address << 8 >> 8, bytes, alignment);
  const auto next = grid.allocations.upper_bound(address);
  if (next == grid.allocations.begin() || address + bytes > std::prev(next)->second)
    throw std::runtime_error("an access outside every buffer");
  return std::bit_cast<std::byte*>(address);
}

U address_of(const Warp& warp, const Operand& operand, int lane) {
  return warp.registers[operand.registers.front()][lane] + operand.offset;
}

std::uint32_t word_of(const Warp& warp, const Operand& operand, int lane) {
  return static_cast<std::uint32_t>(address_of(warp, operand, lane));
}

Action transfer(const Statement& s) {
  const bool loads = s.name() == "ld";
  const std::size_t size = std::stoul(s.type().substr(1)) / 8;
  const int spare_bits = s.type()[0] == 's' ? static_cast<int>(64 - 8 * size) : 0;
  return [=, space = space_of(s), place = s.operands[loads ? 1 : 0], values = s.operands[loads ? 0 : 1].registers,
          polls = loads && (s.has("volatile") || s.has("acquire")) && !s.has("local")](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const std::size_t bytes = size * values.size();
      std::byte* at = locate(warp, lane, space, address_of(warp, place, lane), bytes, bytes);
      for (const int index : values) {
        U& value = warp.registers[index][lane];
        if (loads) {
          std::memcpy(&value, at, size);
          value = static_cast<std::int64_t>(value << spare_bits) >> spare_bits;
        } else {
          std::memcpy(at, &value, size);
        }
        at += size;
      }
    });
    warp.yields = polls;
    warp.group->grid->writes += loads ? 0 : 1;
  };
}

Action atomic(const Statement& s) {
  if ((!s.has("add") && !s.has("inc")) || !s.type().ends_with("32") || s.type() == "f32") return {};
  return [s, returns = s.name() == "atom", wraps = s.has("inc"), space = space_of(s)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const U address = address_of(warp, s.operands[returns ? 1 : 0], lane);
      auto* word = reinterpret_cast<std::uint32_t*>(locate(warp, lane, space, address, 4, 4));
      const std::uint32_t given = word_of(warp, s.operands.back(), lane);
      if (returns) warp.registers[s.at(0)][lane] = *word;
      *word = !wraps ? *word + given : *word >= given ? 0 : *word + 1;
    });
    ++warp.group->grid->writes;
  };
}

Copy start_copy(Warp& warp, const Statement& s, int lane, std::size_t bytes, std::size_t read_bytes) {
  Copy copy{word_of(warp, s.operands[0], lane), std::string(bytes, 0)};
  if (bytes % 16 != 0) throw std::runtime_error("a copy of part of 16 bytes");
  if (read_bytes > 0) {
    const U from = address_of(warp, s.operands[1], lane);
    std::memcpy(copy.bytes.data(), locate(warp, lane, Space::global, from, read_bytes, 16), read_bytes);
  }
  std::memset(shared_at(*warp.group, copy.to, bytes, 16), 0xff, bytes);
  ++warp.group->grid->writes;
  return copy;
}

void finish_copies(Group& group, std::vector<Copy>& copies) {
  for (const Copy& copy : copies) group.shared.replace(copy.to, copy.bytes.size(), copy.bytes);
  copies.clear();
}

MemoryBarrier& barrier_at(Warp& warp, const Operand& operand, int lane) {
  return warp.group->memory_barriers.at(word_of(warp, operand, lane));
}

void settle(Group& group, MemoryBarrier& barrier) {
  ++group.grid->writes;
  if (barrier.awaited_arrivals < 0) throw std::runtime_error("one arrival too many");
  if (barrier.awaited_arrivals != 0 || barrier.awaited_bytes != 0) return;
  barrier.awaited_arrivals = barrier.arrivals;
  barrier.phase ^= 1;
}

template <class Work>
Action for_each_lane(const Statement& s, Work work) {
  return [s, work](Warp& warp, Mask lanes) { for_lanes(lanes, [&](int lane) { work(s, warp, lane); }); };
}

Action memory_barrier(const Statement& statement) {
  if (statement.has("init")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      const std::uint32_t count = word_of(warp, s.operands[1], lane);
      warp.group->memory_barriers[word_of(warp, s.operands[0], lane)] = {count, count};
    });
  }
  if (statement.has("arrive")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      MemoryBarrier& barrier = barrier_at(warp, s.operands[1], lane);
      if (s.operands.size() > 2) barrier.awaited_bytes += word_of(warp, s.operands[2], lane);
      --barrier.awaited_arrivals;
      settle(*warp.group, barrier);
    });
  }
  return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
    MemoryBarrier& barrier = barrier_at(warp, s.operands[1], lane);
    if (!barrier.copies.empty()) {
      for (const Copy& copy : barrier.copies) barrier.awaited_bytes -= std::ssize(copy.bytes);
      finish_copies(*warp.group, barrier.copies);
      settle(*warp.group, barrier);
    }
    warp.yields = barrier.phase == word_of(warp, s.operands[2], lane);
    warp.registers[s.at(0)][lane] = warp.yields ? 0 : 1;
  });
}

Action copy(const Statement& statement) {
  if (statement.has("prefetch")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      locate(warp, lane, Space::global, address_of(warp, s.operands[0], lane), word_of(warp, s.operands[1], lane), 16);
    });
  }
  if (statement.has("bulk")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      const std::uint32_t bytes = word_of(warp, s.operands[2], lane);
      barrier_at(warp, s.operands[3], lane).copies.push_back(start_copy(warp, s, lane, bytes, bytes));
    });
  }
  if (statement.has("cg")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      warp.copies.back().push_back(start_copy(warp, s, lane, 16, word_of(warp, s.operands.back(), lane)));
    });
  }
  if (statement.has("commit_group")) return [](Warp& warp, Mask) { warp.copies.emplace_back(); };
  if (statement.has("mbarrier")) {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      for (std::vector<Copy>& copies : warp.copies) finish_copies(*warp.group, copies);
      MemoryBarrier& barrier = barrier_at(warp, s.operands[0], lane);
      --barrier.awaited_arrivals;
      settle(*warp.group, barrier);
    });
  }
  return [s = statement](Warp& warp, Mask) {
    if (s.has("wait_all")) warp.copies.emplace_back();
    const std::size_t left = s.has("wait_all") ? 0 : word_of(warp, s.operands[0], 0);
    for (; warp.copies.size() > left + 1; warp.copies.pop_front()) finish_copies(*warp.group, warp.copies.front());
  };
}

}  // namespace

std::byte* shared_at(Group& group, U address, std::size_t bytes, std::size_t alignment) {
  if (address % alignment != 0) throw std::runtime_error("a misaligned access");
  return within(group.shared.data(), group.shared.size(), static_cast<std::uint32_t>(address), bytes);
}

Action memory_action(const Statement& statement) {
  const std::string& name = statement.name();
  if (name == "ld" || name == "st") return transfer(statement);
  if (name == "atom" || name == "red") return atomic(statement);
  if (name == "cp") return copy(statement);
  if (name == "mbarrier") return memory_barrier(statement);
  if (name == "discard") {
    return for_each_lane(statement, [](const Statement& s, Warp& warp, int lane) {
      std::memset(locate(warp, lane, Space::global, address_of(warp, s.operands[0], lane), 128, 128), 0xff, 128);
    });
  }
  if (name != "cvta") return {};
  const U tag = statement.has("to") ? 0 : static_cast<U>(space_of(statement)) << kSpaceShift;
  return for_each_lane(statement, [tag](const Statement& s, Warp& warp, int lane) {
    warp.registers[s.at(0)][lane] = warp.registers[s.at(1)][lane] << 8 >> 8 | tag;
  });
}

}  // namespace ptx
