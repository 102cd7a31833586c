#include "model_runner/checkpoint/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "model_runner/checkpoint/config.h"

namespace windlass {

File::File(const std::filesystem::path& path) : name_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail();
}

File::~File() { close(descriptor_); }

std::int64_t File::size() const { return lseek(descriptor_, 0, SEEK_END); }

void File::read(std::int64_t offset, std::size_t bytes, void* to) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) throw CheckpointError(name_ + " is truncated");
    if (count < 0 && errno != EINTR) fail();
    done += std::max<ssize_t>(count, 0);
  }
}

void File::fail() const {
  const std::string reason = std::generic_category().message(errno);
  throw CheckpointError("cannot read " + name_ + ": " + reason);
}

}  // namespace windlass
