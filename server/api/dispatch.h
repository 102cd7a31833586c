// Takes a POST to the workers that suit it, and runs its endpoint there.
#pragma once

#include <memory>
#include <string_view>

#include "server/api/error.h"
#include "server/http/http.h"

namespace windlass {

struct Call;
struct Service;

inline constexpr std::string_view kIdHeader = "x-request-id";

// Returns at once. Whatever happens, the reply is answered, unless its client has left.
void dispatch(Service& service, void (*endpoint)(const Call&), HttpRequest request, std::string api_key,
              std::shared_ptr<Reply> reply);

// Logs the request's line, and returns the response.
HttpResponse refuse(const HttpRequest& request, const ApiError& error);

}  // namespace windlass
