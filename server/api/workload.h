// How much a request asks of the worker that prepares it.
#pragma once

#include <cstdint>

#include "server/support/json.h"

namespace windlass {

// From light to heavy.
enum class Work : std::uint8_t { text, media, downloads };

struct Workload {
  Work work = Work::text;
  std::size_t bytes = 0;
};

Work work_in(const Json& body);
// A guess, from the opening of a body that has not been parsed.
bool seems_to_have_media(std::string_view body);

}  // namespace windlass
