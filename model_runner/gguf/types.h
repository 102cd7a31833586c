// GGUF's tensor types, and how a block of each becomes codes.
#pragma once

#include <cstring>
#include <optional>
#include <string>

#include "graph/coding.h"
#include "graph/dtype.h"

namespace windlass::gguf {

// A number of the file, which may lie at any alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

struct Type {
  std::uint32_t id;
  const char* name;
  int block_values = 0;  // 0 for a type that is known only by name
  int block_bytes = 0;
  DType floats = DType::f32;  // unless it has a coding
  std::optional<Coding> coding{};
  // Fills the groups of `to` from `group` on.
  void (*unpack)(const std::uint8_t* block, CodedRows& to, std::int64_t group) = nullptr;
};

// Null unless it can be read.
const Type* find_type(std::uint32_t id);
std::string type_name(std::uint32_t id);

}  // namespace windlass::gguf
