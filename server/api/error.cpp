#include "server/api/error.h"

#include "server/support/json.h"

namespace windlass {
namespace {

const char* openai_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

const char* anthropic_type(int status) {
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 503) return "overloaded_error";
  return status >= 500 ? "api_error" : openai_type(status);
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Dialect dialect_of(const HttpRequest& request) {
  const bool is_shared = request.path.starts_with("/v1/models");
  const bool is_anthropics =
      is_shared ? !request.header("anthropic-version").empty() : request.path.find("/v1/messages") != std::string::npos;
  return is_anthropics ? Dialect::anthropic : Dialect::openai;
}

std::string ApiError::body(Dialect dialect) const {
  if (dialect == Dialect::anthropic) {
    // Agents look for these words, and then compact their conversation.
    const std::string opening = code == kContextLengthExceeded ? "prompt is too long: " : "";
    return dump({{"type", "error"}, {"error", {{"type", anthropic_type(status)}, {"message", opening + what()}}}});
  }
  const Json error = {
      {"message", what()}, {"type", openai_type(status)}, {"param", text_or_null(param)}, {"code", text_or_null(code)}};
  return "{\"error\":" + dump(error) + "}";
}

HttpResponse ApiError::response(Dialect dialect) const {
  HttpResponse response{status, body(dialect)};
  if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace windlass
