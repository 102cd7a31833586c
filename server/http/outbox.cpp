#include "server/http/outbox.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <ctime>

namespace windlass {
namespace {

namespace asio = boost::asio;

// Shorter than the idle timeouts of common proxies.
constexpr std::chrono::seconds kPingInterval{15};

std::string date_header() {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), "Date: %a, %d %b %Y %H:%M:%S GMT\r\n", gmtime_r(&now, &utc));
  return text.data();
}

}  // namespace

template <class Work>
void Outbox::on_strand(Work work) {
  asio::dispatch(channel_->strand, [self = shared_from_this(), work = std::move(work)]() mutable {
    if (self->left_ || self->ended_) return;
    work();
    self->flush();
  });
}

std::string Outbox::head(const HttpResponse& response, const std::string& framing_header) const {
  const auto reason = boost::beast::http::obsolete_reason(static_cast<boost::beast::http::status>(response.status));
  std::string text = "HTTP/1.1 " + std::to_string(response.status) + ' ' + std::string(reason) + "\r\n" + date_header();
  if (!response.content_type.empty()) text += "Content-Type: " + response.content_type + "\r\n";
  for (const Headers* headers : {&framing_.common, &response.headers}) {
    for (const auto& [name, value] : *headers) text += name + ": " + value + "\r\n";
  }
  return text + framing_header + (framing_.keep_alive ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
}

void Outbox::send(HttpResponse response) {
  on_strand([this, response = std::move(response)] {
    if (response.status == 503) framing_.keep_alive = false;  // so that the client tries another replica
    queued_ = head(response, "Content-Length: " + std::to_string(response.body.size()) + "\r\n");
    if (!framing_.head_only) queued_ += response.body;
    ended_ = true;
  });
}

void Outbox::begin_stream() {
  on_strand([this] {
    streaming_ = true;
    framing_.keep_alive = framing_.keep_alive && framing_.chunked;
    queued_ = head(
        {200, "", "text/event-stream; charset=utf-8", {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
        framing_.chunked ? "Transfer-Encoding: chunked\r\n" : "");
  });
}

void Outbox::write(std::string events) {
  on_strand([this, events = std::move(events)] { queue_chunk(events); });
}

void Outbox::end_stream(std::string events) {
  on_strand([this, events = std::move(events)] {
    queue_chunk(events);
    if (framing_.chunked) queued_ += "0\r\n\r\n";
    ended_ = true;
  });
}

void Outbox::post(std::function<void()> work) { asio::post(channel_->strand, std::move(work)); }

void Outbox::on_interruption(std::function<void(Interruption)> handler) {
  asio::dispatch(channel_->strand, [self = shared_from_this(), handler = std::move(handler)] {
    self->on_interruption_ = handler;
    if (self->left_) handler(Interruption::client_left);
  });
}

void Outbox::interrupt(Interruption reason) {
  if (done()) return;
  if (reason == Interruption::client_left) {
    left_ = true;
    channel_->timer.cancel();
  }
  if (on_interruption_) post([handler = on_interruption_, reason] { handler(reason); });
  if (on_caught_up_) post(std::exchange(on_caught_up_, {}));
}

// A write ends only when a large part of the socket's buffer is free, so a slow reader shows sooner in what that holds.
void Outbox::tick() {
  int in_socket = 0;
  const bool is_known = writing_ && ioctl(channel_->socket.native_handle(), SIOCOUTQ, &in_socket) == 0;
  if (is_known && std::exchange(in_socket_, in_socket) != in_socket) last_progress_ = Clock::now();
  const Clock::duration quiet = Clock::now() - last_progress_;
  if (writing_ && quiet > std::chrono::seconds(limits_.header_timeout_seconds)) interrupt(Interruption::client_left);
  if (!writing_ && streaming_ && quiet > kPingInterval) write(": ping\n\n");
}

void Outbox::queue_chunk(std::string_view events) {
  if (events.empty()) return;
  if (framing_.chunked) {
    std::array<char, 16> size{};
    queued_.append(size.data(), std::to_chars(size.data(), size.data() + size.size(), events.size(), 16).ptr) += "\r\n";
  }
  queued_.append(events).append(framing_.chunked ? "\r\n" : "");
}

// Whatever is queued during a write goes out in the next, so a busy server makes fewer system calls a token.
void Outbox::flush() {
  if (on_caught_up_ && unread() <= limits_.max_unread_bytes / 2) post(std::exchange(on_caught_up_, {}));
  if (writing_ || left_) return;
  if (written_ == in_flight_.size()) {
    in_flight_.clear();
    in_flight_.swap(queued_);
    written_ = 0;
  }
  if (in_flight_.empty()) {
    if (ended_) channel_->timer.cancel();
    return;
  }
  writing_ = true;
  last_progress_ = Clock::now();
  channel_->socket.async_write_some(asio::buffer(in_flight_) + written_,
                                    [self = shared_from_this()](boost::system::error_code error, std::size_t size) {
                                      if (error) self->interrupt(Interruption::client_left);
                                      self->writing_ = false;
                                      self->written_ += size;
                                      self->flush();
                                    });
}

}  // namespace windlass
