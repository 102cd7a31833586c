// Zeroed memory from the system, which becomes resident only as it is touched.
#pragma once

#include <cstddef>
#include <memory>

namespace windlass::cpu {

class Mapping {
 public:
  // Huge pages fault in faster and spare the TLB, but touching one byte makes 2 MiB resident.
  enum class Pages : bool { small, huge };

  Mapping() = default;
  explicit Mapping(std::size_t bytes, Pages pages = Pages::small);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Unmap> data_;
};

}  // namespace windlass::cpu
