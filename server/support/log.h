// The log, on stderr. Thread-safe, and never waits for a reader: lines that find no room are dropped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace windlass {

// One of info, warning, error and off.
void set_log_level(const std::string& level);

// Control characters are escaped, so that one call is one line whatever a user typed.
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);
// Written as it is, at any level.
void log_progress(std::string_view text);

std::int64_t dropped_log_lines();
// Gives the reader a second to take what is left. An ordinary exit does this by itself.
void flush_log();

}  // namespace windlass
