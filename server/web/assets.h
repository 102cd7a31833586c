// Files that are built into the binary.
#pragma once

#include <optional>
#include <string_view>

#include "server/http/http.h"

namespace windlass {

// One of the chat page's files.
std::optional<HttpResponse> web_asset(std::string_view path);

std::string_view openapi_document();

}  // namespace windlass
