// A refusal, in the shape that its client reads.
#pragma once

#include <stdexcept>
#include <string>

#include "server/http/http.h"

namespace windlass {

// nginx's status, which only the log sees.
inline constexpr int kClientClosedRequest = 499;

inline constexpr const char* kContextLengthExceeded = "context_length_exceeded";

enum class Dialect : std::uint8_t { openai, anthropic };

Dialect dialect_of(const HttpRequest& request);

class ApiError : public std::runtime_error {
 public:
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : std::runtime_error(message), status(status), param(std::move(param)), code(std::move(code)) {}

  std::string body(Dialect dialect = Dialect::openai) const;
  HttpResponse response(Dialect dialect) const;

  int status;
  std::string param;  // the field at fault, if any
  std::string code;
};

}  // namespace windlass
