#include "server/api/router.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "server/api/dispatch.h"
#include "server/api/endpoints.h"
#include "server/api/pooling.h"
#include "server/support/text.h"
#include "server/web/assets.h"

namespace windlass {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    unsigned char byte = text[at];
    unsigned char escaped = 0;
    if (byte == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
      byte = escaped;
      at += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

HttpResponse metrics(const Service& service, std::string_view /*path*/) {
  return {200, service.metrics.text(service), "text/plain; version=0.0.4"};
}

HttpResponse one_model(const Service& service, std::string_view path) {
  return {200, model_card(service, percent_decode(path.substr(kModelPrefix.size())))};
}

template <std::string (*describe)(const Service&)>
HttpResponse json_of(const Service& service, std::string_view /*path*/) {
  return {200, describe(service)};
}

template <void (*endpoint)(const Call&)>
void generating(const Call& call) {
  if (call.service.info().pooling) {
    throw ApiError(
        400, "This model embeds or scores, and does not generate text, so it cannot serve " + call.path + ".", "model");
  }
  endpoint(call);
}

std::string health(const Service& /*service*/) { return R"({"status":"ok"})"; }
std::string version(const Service& /*service*/) { return R"({"version":")" WINDLASS_VERSION R"("})"; }
std::string openapi(const Service& /*service*/) { return std::string(openapi_document()); }

struct Route {
  std::string_view path;  // one that ends in a slash is a prefix
  HttpResponse (*get)(const Service&, std::string_view path);
  void (*post)(const Call&);
};

constexpr std::array kRoutes = {
    Route{"/v1/chat/completions", nullptr, generating<chat_completions>},
    Route{"/v1/completions", nullptr, generating<completions>},
    Route{"/v1/responses", nullptr, generating<responses>},
    Route{"/v1/messages", nullptr, generating<messages>},
    Route{"/v1/messages/count_tokens", nullptr, generating<count_tokens>},
    Route{"/v1/embeddings", nullptr, embeddings},
    Route{"/v1/rerank", nullptr, rerank},
    Route{"/v2/rerank", nullptr, rerank},
    Route{"/rerank", nullptr, rerank},
    Route{"/v1/score", nullptr, score},
    Route{"/score", nullptr, score},
    Route{"/tokenize", nullptr, tokenize},
    Route{"/detokenize", nullptr, detokenize},
    Route{"/tokenizer_info", json_of<tokenizer_info>, nullptr},
    Route{"/v1/models", json_of<model_list>, nullptr},
    Route{kModelPrefix, one_model, nullptr},
    Route{"/health", json_of<health>, nullptr},
    Route{"/metrics", metrics, nullptr},
    Route{"/version", json_of<version>, nullptr},
    Route{"/openapi.json", json_of<openapi>, nullptr},
};

const Route& find_route(const std::string& path) {
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return route;
  }
  throw ApiError(404, "There is no route " + quote(path) +
                          ". Anthropic's clients take the bare address, and OpenAI's a URL that ends in /v1.");
}

bool reads(const HttpRequest& request) { return request.method == "GET" || request.method == "HEAD"; }

// Clients join a base URL and a path with too many slashes.
std::string tidy_path(std::string path) {
  path.erase(std::unique(path.begin(), path.end(), [](char left, char right) { return left == '/' && right == '/'; }),
             path.end());
  if (path.size() > 1 && path.back() == '/' && !path.starts_with(kModelPrefix)) path.pop_back();
  return path == kModelPrefix ? "/v1/models" : path;
}

// The client's own id is kept if it is fit for a header and a log.
std::string assign_id(HttpRequest& request) {
  std::string id(request.header(kIdHeader));
  const auto is_visible = [](unsigned char letter) { return std::isgraph(letter) != 0; };
  if (id.empty() || id.size() > 128 || !std::ranges::all_of(id, is_visible)) id = random_id("");
  request.headers.emplace(request.headers.begin(), kIdHeader, id);
  return id;
}

}  // namespace

bool Router::admits_origin(std::string_view origin) const {
  const auto is_listed = [&](std::string_view allowed) {
    return allowed == "*" || allowed.substr(0, allowed.find_last_not_of('/') + 1) == origin;
  };
  if (std::ranges::any_of(access_.allowed_origins, is_listed)) return true;
  if (!origin.starts_with("http://") && !origin.starts_with("https://")) return false;
  std::string_view host = origin.substr(origin.find("://") + 3);
  const std::size_t colon = host.find_last_not_of("0123456789");
  if (colon != std::string_view::npos && host[colon] == ':') host = host.substr(0, colon);
  return host == "localhost" || host == "127.0.0.1" || host == "[::1]";
}

// Anthropic's clients may send a key in both headers, and only one need be right.
std::optional<std::string> Router::admitted_key(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = request.header("authorization");
  std::vector<std::string_view> given;
  if (to_lower(authorization.substr(0, kScheme.size())) == kScheme) {
    given.push_back(trim(authorization.substr(kScheme.size())));
  }
  if (const std::string_view key = request.header("x-api-key"); !key.empty()) given.push_back(key);
  if (access_.api_keys.empty()) return std::string(given.empty() ? "" : given.front());
  for (const std::string_view sent : given) {
    for (const std::string& key : access_.api_keys) {
      if (key.size() == sent.size() && CRYPTO_memcmp(key.data(), sent.data(), key.size()) == 0) return key;
    }
  }
  return std::nullopt;
}

HttpResponse Router::preflight(const HttpRequest& request) const {
  if (!admits_origin(request.header("origin"))) throw ApiError(403, "This origin is not among --allowed-origins.");
  return {200,
          "",
          "",
          {{"Access-Control-Allow-Methods", "GET, POST"},
           {"Access-Control-Allow-Headers", std::string(request.header("access-control-request-headers"))},
           {"Access-Control-Max-Age", "600"}}};
}

void Router::check_ready(bool serves_while_draining) const {
  const Service* service = service_;
  if (service == nullptr) throw ApiError(503, "The model is still loading.");
  if (serves_while_draining) return;
  if (draining_) throw ApiError(503, "The server is shutting down.");
  if (!service->engine->healthy()) throw ApiError(503, "The engine has failed or stalled; see the server's log.");
}

std::optional<HttpResponse> Router::screen(HttpRequest& request, Headers& common) {
  request.path = tidy_path(std::move(request.path));
  common = {{"X-Request-Id", assign_id(request)}};
  if (dialect_of(request) == Dialect::anthropic) common.emplace_back("Request-Id", request.header(kIdHeader));
  if (const std::string_view origin = request.header("origin"); !origin.empty()) {
    common.emplace_back("Vary", "Origin");
    if (admits_origin(origin)) common.emplace_back("Access-Control-Allow-Origin", origin);
    if (access_.allows_credentials) common.emplace_back("Access-Control-Allow-Credentials", "true");
  }
  try {
    if (request.method == "OPTIONS" && !request.header("origin").empty()) return preflight(request);
    if (std::optional<HttpResponse> file = reads(request) ? web_asset(request.path) : std::nullopt) return file;
    if (request.path != "/health" && !admitted_key(request)) {
      throw ApiError(401, "Send the server's API key as 'Authorization: Bearer KEY' or 'x-api-key: KEY'.", "",
                     "invalid_api_key");
    }
    const Route& route = find_route(request.path);
    if (route.post != nullptr ? request.method != "POST" : !reads(request)) {
      const std::string allowed = route.post != nullptr ? "POST" : "GET, HEAD";
      common.emplace_back("Allow", allowed);
      throw ApiError(405, "This route takes " + allowed + ".");
    }
    check_ready(route.get != nullptr && request.path != "/health");
    if (route.get != nullptr) return route.get(*service_, request.path);
    return std::nullopt;
  } catch (const ApiError& error) {
    return refuse(request, error);
  }
}

void Router::handle(HttpRequest request, std::shared_ptr<Reply> reply) {
  const auto endpoint = find_route(request.path).post;
  std::string key = admitted_key(request).value_or("");
  dispatch(*service_, endpoint, std::move(request), std::move(key), std::move(reply));
}

HttpResponse Router::refusal(const HttpRequest& request, int status, const std::string& message) {
  return refuse(request, ApiError(status, message));
}

}  // namespace windlass
