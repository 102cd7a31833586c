#include "server/chat/text_stream.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "server/ffi/abi.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// How many bytes at the end begin a character and do not finish it.
std::size_t unfinished_bytes(std::string_view bytes) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(3, bytes.size()); ++count) {
    const char byte = bytes[bytes.size() - count];
    if (continues_character(byte)) continue;
    return std::cmp_greater(std::countl_one(static_cast<unsigned char>(byte)), count) ? count : 0;
  }
  return 0;
}

}  // namespace

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  ffi::wl_utf8_lossy(ffi::in(bytes), ffi::out(text));
  return text;
}

std::string TextStream::add(std::string_view bytes, bool may_stop) {
  partial_character_ += bytes;
  const std::size_t whole = partial_character_.size() - unfinished_bytes(partial_character_);
  const std::size_t old_size = held_.size();
  held_ += to_valid_utf8(std::string_view(partial_character_).substr(0, whole));
  partial_character_.erase(0, whole);

  std::size_t first = std::string::npos;
  std::size_t hold = 0;
  for (const std::string& stop : stops_) {
    // A match must reach into the new text: an older one was let through.
    const std::size_t found = held_.find(stop, old_size - std::min(old_size, stop.size() - 1));
    if (may_stop && found < first) {
      first = found;
      stopped_by_ = stop;
    }
    hold = std::max(hold, partial_match(held_, stop));
  }
  if (stopped_by_) {
    partial_character_.clear();
    return std::exchange(held_, {}).substr(0, first + (include_stop_ ? stopped_by_->size() : 0));
  }
  std::string released = held_.substr(0, held_.size() - hold);
  held_.erase(0, released.size());
  return released;
}

std::string TextStream::flush() {
  return std::exchange(held_, {}) + to_valid_utf8(std::exchange(partial_character_, {}));
}

}  // namespace windlass
