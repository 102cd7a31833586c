// Small string helpers.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace windlass {

inline constexpr std::string_view kWhitespace = " \t\r\n";

std::string_view trim_left(std::string_view text);
std::string_view trim_right(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_left(trim_right(text)); }
inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string to_lower(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
// An empty text has one empty part.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator);
// A text file as any editor saved it, with no byte order mark and with each line ending in LF.
std::string as_unix_text(std::string_view file);
std::string to_hex(std::span<const unsigned char> bytes);
// 24 random hexadecimal digits after `prefix`.
std::string random_id(std::string_view prefix);

// The length of the longest end of `text` that more text could complete to `pattern`.
std::size_t partial_match(std::string_view text, std::string_view pattern);

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

}  // namespace windlass
