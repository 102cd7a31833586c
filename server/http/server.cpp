// Accepts connections and reads their requests.
#include <sys/socket.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>
#include <mutex>
#include <thread>

#include "server/http/outbox.h"
#include "server/support/log.h"
#include "server/support/text.h"
#include "server/support/worker_pool.h"

namespace windlass {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::seconds;
using Clock = std::chrono::steady_clock;
using Parser = http::request_parser<http::string_body>;

constexpr std::size_t kMaxHeaderBytes = 64 << 10;
constexpr std::size_t kHeaderReadBytes = 4 << 10;
constexpr std::size_t kBodyReadBytes = 64 << 10;
constexpr seconds kLinger{5};

struct OpenRequest {
  std::weak_ptr<Outbox> outbox;
};

struct Shared {
  HttpLimits limits;
  HttpHandler& handler;
  std::atomic<std::size_t> body_bytes = 0;
  std::mutex mutex;
  std::list<OpenRequest> open;
};

// One body's part of the limit on all of them.
class BodyShare {
 public:
  explicit BodyShare(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}
  ~BodyShare() { shared_->body_bytes -= size_; }

  bool grow_to(std::size_t size) {
    const std::size_t more = size - std::exchange(size_, size);
    const std::size_t most = std::max(shared_->limits.max_total_body_bytes, shared_->limits.max_body_bytes);
    return more == 0 || (shared_->body_bytes += more) <= most;
  }

 private:
  std::shared_ptr<Shared> shared_;
  std::size_t size_ = 0;
};

// Lists a request among the open ones for as long as it lives.
class Admission {
 public:
  explicit Admission(Shared& shared) : shared_(shared) {
    const std::lock_guard lock(shared_.mutex);
    entry_ = shared_.open.emplace(shared_.open.end());
  }
  ~Admission() {
    const std::lock_guard lock(shared_.mutex);
    shared_.open.erase(entry_);
  }

  void attach(const std::shared_ptr<Outbox>& outbox) {
    const std::lock_guard lock(shared_.mutex);
    entry_->outbox = outbox;
  }

 private:
  Shared& shared_;
  std::list<OpenRequest>::iterator entry_;
};

HttpRequest request_from(const Parser& parser) {
  const std::string target(parser.get().target());
  HttpRequest request{std::string(parser.get().method_string()), target.substr(0, target.find('?'))};
  for (const auto& field : parser.get()) {
    request.headers.emplace_back(to_lower(field.name_string()), std::string(field.value()));
  }
  return request;
}

class Connection : public Channel, public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket accepted, std::shared_ptr<Shared> shared)
      : Channel(std::move(accepted)), shared_(std::move(shared)), limits_(shared_->limits) {}

  static asio::awaitable<void> serve(std::shared_ptr<Connection> self) {
    error_code ignored;
    self->socket.set_option(tcp::no_delay(true), ignored);
    for (bool open = true; open;) {
      open = co_await self->exchange();
      if (open && self->input_.size() == 0) {
        self->input_.shrink_to_fit();
        const error_code idle = co_await self->receive(kHeaderReadBytes, in(self->limits_.keep_alive_seconds));
        open = !idle;
      }
    }
    self->timer.cancel();
    self->socket.close(ignored);
  }

 private:
  static Clock::time_point in(int count) { return Clock::now() + seconds(count); }

  asio::awaitable<error_code> receive(std::size_t most, Clock::time_point deadline) {
    timer.expires_at(deadline);
    timer.async_wait([self = shared_from_this()](error_code error) {
      if (!error && self->timer.expiry() <= Clock::now()) self->socket.cancel(error);
    });
    error_code error;
    const std::size_t size =
        co_await socket.async_read_some(input_.prepare(most), asio::redirect_error(asio::use_awaitable, error));
    input_.commit(size);
    co_return error;
  }

  // Gives the parser what has arrived, which may not be enough.
  error_code feed(Parser& parser) {
    error_code error;
    if (input_.size() > 0) input_.consume(parser.put(input_.data(), error));
    if (error != http::error::need_more) return error;
    return input_.size() > 2 * kMaxHeaderBytes ? make_error_code(http::error::header_limit) : error_code();
  }

  asio::awaitable<error_code> read_header(Parser& parser) {
    const Clock::time_point deadline = in(limits_.header_timeout_seconds);
    error_code error = feed(parser);
    while (!error && !parser.is_header_done()) {
      error = co_await receive(kHeaderReadBytes, deadline);
      if (!error) error = feed(parser);
    }
    co_return error;
  }

  asio::awaitable<error_code> read_body(Parser& parser, HttpRequest& request) {
    if (!parser.is_done() && boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      ::send(socket.native_handle(), kContinue.data(), kContinue.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    const auto share = std::make_shared<BodyShare>(shared_);
    parser.eager(true);
    error_code error = parser.is_done() ? error_code() : feed(parser);
    while (!error && share->grow_to(parser.get().body().size()) && !parser.is_done()) {
      error = co_await receive(kBodyReadBytes, in(limits_.header_timeout_seconds));
      if (!error) error = feed(parser);
    }
    if (!error && !parser.is_done()) error = asio::error::no_buffer_space;
    if (error) co_return error;
    request.body = std::move(parser.get().body());
    request.body_share = share;
    co_return error;
  }

  // Empty if there is nobody to tell.
  std::optional<HttpResponse> refusal_for(error_code error, const HttpRequest& request, bool got_some) const {
    const auto refuse = [&](int status, const std::string& text) {
      return shared_->handler.refusal(request, status, text);
    };
    if (error == http::error::body_limit) {
      return refuse(413, "The body is over the limit of " + std::to_string(limits_.max_body_bytes) + " bytes.");
    }
    if (error == http::error::header_limit) return refuse(431, "The headers are too large.");
    if (error == asio::error::no_buffer_space) return refuse(429, "Too many large requests are arriving at once.");
    if (error == asio::error::operation_aborted && got_some) return refuse(408, "The request took too long to arrive.");
    if (error.category() != make_error_code(http::error::bad_method).category()) return std::nullopt;
    return refuse(400, "The request is not valid HTTP: " + error.message() + ".");
  }

  // Reads one request and answers it. False if the connection cannot take another.
  asio::awaitable<bool> exchange() {
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(limits_.max_body_bytes);
    error_code error = co_await read_header(parser);

    HttpRequest request = request_from(parser);
    Framing framing{.chunked = parser.get().version() >= 11, .head_only = request.method == "HEAD"};
    std::optional<HttpResponse> early;
    std::optional<Admission> admission;
    if (!error || error == http::error::body_limit) early = shared_->handler.screen(request, framing.common);
    if (!error && !early) {
      admission.emplace(*shared_);
      error = co_await read_body(parser, request);
    }
    if (error && !early) early = refusal_for(error, request, parser.got_some());
    if (error && !early) co_return false;

    const bool all_read = !error && parser.is_done();
    framing.keep_alive = all_read && parser.keep_alive();
    const auto outbox = std::make_shared<Outbox>(shared_from_this(), std::move(framing), limits_);
    if (admission) admission->attach(outbox);
    early ? outbox->send(std::move(*early)) : shared_->handler.handle(std::move(request), outbox);
    if (!early) watch_for_departure(outbox);
    while (!outbox->done()) {
      timer.expires_after(seconds(1));
      co_await timer.async_wait(asio::redirect_error(asio::use_awaitable, error));
      outbox->tick();
    }
    admission.reset();
    if (!all_read) co_await linger();
    co_return outbox->keeps_alive();
  }

  // Only a read shows that a client has left while nothing is being written to it.
  void watch_for_departure(const std::weak_ptr<Outbox>& watched) {
    socket.async_wait(tcp::socket::wait_read, [self = shared_from_this(), watched](error_code error) {
      const std::shared_ptr<Outbox> outbox = watched.lock();
      if (error || !outbox || outbox->done()) return;
      void* space = self->input_.prepare(kHeaderReadBytes).data();
      const ssize_t size = recv(self->socket.native_handle(), space, kHeaderReadBytes, MSG_DONTWAIT);
      if (size == 0 || (size < 0 && errno != EAGAIN)) return outbox->interrupt(Interruption::client_left);
      self->input_.commit(std::max<ssize_t>(size, 0));  // the next request, sent early
      if (self->input_.size() < kMaxHeaderBytes) self->watch_for_departure(watched);
    });
  }

  // Closing with bytes unread would reset the connection, and the client might never see why it was refused.
  asio::awaitable<void> linger() {
    const Clock::time_point deadline = Clock::now() + kLinger;
    error_code error;
    socket.shutdown(tcp::socket::shutdown_send, error);
    while (!error && Clock::now() < deadline) {
      input_.clear();
      error = co_await receive(kBodyReadBytes, deadline);
    }
  }

  std::shared_ptr<Shared> shared_;
  const HttpLimits& limits_;
  boost::beast::flat_buffer input_;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port, const HttpLimits& limits, HttpHandler& handler)
      : shared(new Shared{limits, handler}) {
    const std::string service = std::to_string(port);
    try {
      const auto found = tcp::resolver(context).resolve(host, service, tcp::resolver::passive);
      const auto v4 =
          std::find_if(found.begin(), found.end(), [](auto& at) { return at.endpoint().address().is_v4(); });
      acceptor = tcp::acceptor(context, (v4 == found.end() ? found.begin() : v4)->endpoint());
    } catch (const boost::system::system_error& error) {
      throw std::runtime_error("cannot listen on " + host + ":" + service + ": " + error.code().message());
    }
    bound_port = acceptor.local_endpoint().port();
    asio::co_spawn(context, accept(), asio::detached);
    for (int count = share_of_cores(1, 4); count > 0; --count) threads.emplace_back([this] { run(); });
  }

  std::shared_ptr<Shared> shared;
  asio::io_context context;
  tcp::acceptor acceptor{context};
  int bound_port = 0;
  std::vector<std::jthread> threads;

 private:
  void run() {
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::exception& error) {
        log_error(std::string("A connection failed: ") + error.what());
      }
    }
  }

  asio::awaitable<void> accept() {
    asio::steady_timer pause(context);
    while (true) {
      error_code error;
      tcp::socket socket(asio::make_strand(context));
      co_await acceptor.async_accept(socket, asio::redirect_error(asio::use_awaitable, error));
      if (error) {  // out of descriptors, most likely, until some connection closes
        pause.expires_after(std::chrono::milliseconds(50));
        co_await pause.async_wait(asio::redirect_error(asio::use_awaitable, error));
      } else {
        const auto connection = std::make_shared<Connection>(std::move(socket), shared);
        asio::co_spawn(connection->strand, Connection::serve(connection), asio::detached);
      }
    }
  }
};

HttpServer::HttpServer(const std::string& host, int port, const HttpLimits& limits, HttpHandler& handler)
    : listener_(std::make_unique<Listener>(host, port, limits, handler)) {}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return listener_->bound_port; }

int HttpServer::open_requests() const {
  const std::lock_guard lock(listener_->shared->mutex);
  return static_cast<int>(listener_->shared->open.size());
}

void HttpServer::interrupt_all() {
  const std::lock_guard lock(listener_->shared->mutex);
  for (const OpenRequest& request : listener_->shared->open) {
    if (const auto outbox = request.outbox.lock()) outbox->post([outbox] { outbox->interrupt(Interruption::server); });
  }
}

void HttpServer::stop() {
  listener_->context.stop();
  listener_->threads.clear();
}

}  // namespace windlass
