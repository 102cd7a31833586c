// Turns a choice's bytes into text that is safe to send: whole characters, and no part of a stop string.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace windlass {

// Bytes that are not UTF-8 become U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

class TextStream {
 public:
  // The stop strings are not empty, and outlive the stream.
  TextStream(std::span<const std::string> stops, bool include_stop) : stops_(stops), include_stop_(include_stop) {}

  // Returns the text that these bytes release. While not `may_stop`, stop strings pass as text.
  std::string add(std::string_view bytes, bool may_stop = true);
  // Returns what was held back.
  std::string flush();
  // Once set, the stream has ended.
  const std::optional<std::string>& stopped_by() const { return stopped_by_; }

 private:
  std::span<const std::string> stops_;
  bool include_stop_;
  std::string partial_character_;
  std::string held_;
  std::optional<std::string> stopped_by_;
};

}  // namespace windlass
