// Gives every value of a graph its place, once, at the bounds.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/graph.h"

namespace windlass {

struct Placement {
  enum class Kind : std::uint8_t {
    none,     // an order edge
    arena,    // scratch, reused after the value's last reader; outputs stay to the end
    input,    // `owner` is an Input node
    literal,  // `owner` is a Constant or Parameter node
    state,    // the State called `state`
  };
  Kind kind = Kind::none;
  Value owner;             // the value itself or, for a Reshape, the value whose bytes it shares
  std::size_t offset = 0;  // in the arena
  std::size_t bytes = 0;
  std::string state;
};

struct MemoryPlan {
  std::map<Value, Placement> places;
  std::size_t arena_bytes = 0;

  const Placement& operator[](const Value& value) const { return places.at(value); }
};

inline constexpr std::size_t kArenaAlignment = 1024;

// A node's outputs never overlap its inputs. `bytes_of` lets a back end pad values that it lays out its own way.
MemoryPlan plan_memory(const Graph& graph, const Extents& bounds,
                       const std::function<std::size_t(const Value&)>& bytes_of = {});

// The bytes of a Constant or Parameter node, in its declared type.
std::vector<std::byte> literal_bytes(const Node& node);

}  // namespace windlass
