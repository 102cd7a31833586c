// JSON that keeps its keys in order, since order reaches prompts.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace windlass {

using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;

// Throws std::invalid_argument if `text` is malformed, too deep or has too many values.
Json parse_json(std::string_view text, int max_depth = kMaxJsonDepth);
std::optional<Json> try_parse_json(std::string_view text, int max_depth = kMaxJsonDepth);

// An empty object if there is no such file.
Json read_json_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);

// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value);

}  // namespace windlass
