// The log, on stderr. Thread-safe.
#pragma once

#include <string>
#include <string_view>

namespace windlass {

// One of info, warning, error and off.
void set_log_level(const std::string& level);

// Control characters are escaped, so that one call is one line whatever a user typed.
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace windlass
