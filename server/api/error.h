// A refusal, in OpenAI's shape.
#pragma once

#include <stdexcept>
#include <string>

#include "server/http/http.h"

namespace windlass {

// nginx's status, which only the log sees.
inline constexpr int kClientClosedRequest = 499;

class ApiError : public std::runtime_error {
 public:
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : std::runtime_error(message), status(status), param(std::move(param)), code(std::move(code)) {}

  // {"error": {…}}
  std::string body() const;
  HttpResponse response() const;

  int status;
  std::string param;  // the field at fault, if any
  std::string code;
};

}  // namespace windlass
