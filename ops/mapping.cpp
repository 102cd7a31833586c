#include "ops/mapping.h"

#include <sys/mman.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace windlass::cpu {

Mapping::Mapping(std::size_t bytes, Pages pages) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot reserve " + std::to_string(bytes) + " bytes");
  }
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
  madvise(data, bytes, pages == Pages::huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void Mapping::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace windlass::cpu
