// An HTTP/1.1 server that knows nothing of the API, with Boost kept out of sight.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace windlass {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  Headers headers;   // names in lower case
  std::string body;
  std::shared_ptr<void> body_share;  // while held, the body counts against HttpLimits::max_total_body_bytes

  // Empty if absent.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  Headers headers;
};

enum class Interruption : std::uint8_t {
  client_left,  // or stopped reading; nothing more reaches it
  server,       // HttpServer::interrupt_all; the reply should end at once
};

// The way back to one request's client: one `send`, or an event stream. Any thread may call it.
class Reply {
 public:
  virtual ~Reply() = default;
  virtual void send(HttpResponse response) = 0;
  virtual void begin_stream() = 0;
  virtual void write(std::string events) = 0;
  virtual void end_stream(std::string events) = 0;

  // Runs `work` on a network thread, never at the same time as this reply's other work.
  virtual void post(std::function<void()> work) = 0;
  // The handler is run as `post` runs work, and at once if the client has already left.
  virtual void on_interruption(std::function<void(Interruption)> handler) = 0;
  virtual bool client_left() const = 0;

  // These two are for posted work alone. Whether the client has left more than HttpLimits::max_unread_bytes unread.
  virtual bool is_backed_up() const { return false; }
  // Posts `work` once half of that is left, or the client is.
  virtual void when_caught_up(std::function<void()> work) { post(std::move(work)); }
};

// Called on network threads, so it must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  // Sees a request before its body is read, and may answer it there. `common` goes on whatever response is sent.
  virtual std::optional<HttpResponse> screen(HttpRequest& request, Headers& common) = 0;
  virtual void handle(HttpRequest request, std::shared_ptr<Reply> reply) = 0;
  // Words a refusal of the server's own, such as of an oversized body.
  virtual HttpResponse refusal(const HttpRequest& request, int status, const std::string& message) = 0;
};

struct HttpLimits {
  std::size_t max_body_bytes = std::size_t{64} << 20;
  std::size_t max_total_body_bytes = std::size_t{512} << 20;
  std::size_t max_unread_bytes = std::size_t{1} << 20;
  int header_timeout_seconds = 30;  // also bounds each pause in a body, and in reading a reply
  int keep_alive_seconds = 120;
};

class HttpServer {
 public:
  // Listens at once. Throws if it cannot. Port 0 takes any free one.
  HttpServer(const std::string& host, int port, const HttpLimits& limits, HttpHandler& handler);
  ~HttpServer();

  int port() const;
  // Those admitted by HttpHandler::screen and not yet fully answered.
  int open_requests() const;
  void interrupt_all();
  // Stops the network threads. Replies may still be called, to no effect, until the server is destroyed.
  void stop();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace windlass
