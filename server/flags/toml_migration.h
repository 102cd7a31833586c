// Version 0.1.0 read config files more loosely than TOML allows. This rewrites such a file as TOML that means the same.
#pragma once

#include "server/flags/config_file.h"

namespace windlass {

// Whether its first setting is written as that version wrote them, which read any file so, whatever its name.
bool opens_as_toml(const std::string& text);

// Quotes bare words, makes a lone key true, takes `;` for a comment, and lets keys and sections repeat. Lines keep
// their numbers. Throws std::invalid_argument for a line that sets no flag.
std::string migrate_to_toml(const std::string& text, const KindOfKey& kind_of, bool (*is_toml)(const std::string&));

}  // namespace windlass
