// Sends each request to its endpoint, past the checks that all of them share: origin, key and readiness.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace windlass {

struct Service;

struct AccessFlags {
  std::vector<std::string> api_keys;
  std::vector<std::string> allowed_origins;  // besides localhost; * admits all
  bool allows_credentials = false;
};

class Router : public HttpHandler {
 public:
  explicit Router(AccessFlags access) : access_(std::move(access)) {}

  // Before this, and after `drain`, what needs the model gets a 503.
  void open(Service& service) { service_ = &service; }
  void drain() { draining_ = true; }

  std::optional<HttpResponse> screen(HttpRequest& request, Headers& common) override;
  void handle(HttpRequest request, std::shared_ptr<Reply> reply) override;
  HttpResponse refusal(const HttpRequest& request, int status, const std::string& message) override;

 private:
  bool admits_origin(std::string_view origin) const;
  // Nothing, if the server needs a key and the request has none of them.
  std::optional<std::string> admitted_key(const HttpRequest& request) const;
  HttpResponse preflight(const HttpRequest& request) const;
  void check_ready(bool serves_while_draining) const;

  AccessFlags access_;
  std::atomic<Service*> service_ = nullptr;
  std::atomic<bool> draining_ = false;
};

}  // namespace windlass
