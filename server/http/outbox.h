// The writing half of a connection: one request's reply, from its first byte to its last.
#pragma once

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <utility>

#include "server/http/http.h"

namespace windlass {

// A socket and its timer, both on one strand.
struct Channel {
  explicit Channel(boost::asio::ip::tcp::socket accepted)
      : socket(std::move(accepted)), timer(socket.get_executor()), strand(socket.get_executor()) {}

  boost::asio::ip::tcp::socket socket;
  boost::asio::steady_timer timer;
  const boost::asio::any_io_executor strand;
};

// How the request wants its reply framed.
struct Framing {
  bool keep_alive = false;
  bool chunked = true;
  bool head_only = false;
  Headers common;
};

// Methods that Reply does not declare are for the channel's strand alone. The timer is cancelled once it is done.
class Outbox : public Reply, public std::enable_shared_from_this<Outbox> {
 public:
  Outbox(std::shared_ptr<Channel> channel, Framing framing, const HttpLimits& limits)
      : channel_(std::move(channel)), framing_(std::move(framing)), limits_(limits) {}

  void send(HttpResponse response) override;
  void begin_stream() override;
  void write(std::string events) override;
  void end_stream(std::string events) override;
  void post(std::function<void()> work) override;
  void on_interruption(std::function<void(Interruption)> handler) override;
  bool client_left() const override { return left_; }
  bool is_backed_up() const override { return !left_ && unread() > limits_.max_unread_bytes; }
  void when_caught_up(std::function<void()> work) override { on_caught_up_ = std::move(work); }

  bool done() const { return left_ || (ended_ && !writing_); }
  bool keeps_alive() const { return framing_.keep_alive && !left_; }
  void interrupt(Interruption reason);
  // Call about once a second. Pings a quiet stream, and gives up on a client that has stopped reading.
  void tick();

 private:
  using Clock = std::chrono::steady_clock;

  template <class Work>
  void on_strand(Work work);
  std::string head(const HttpResponse& response, const std::string& framing_header) const;
  std::size_t unread() const { return queued_.size() + in_flight_.size() - written_; }
  void queue_chunk(std::string_view events);
  void flush();

  std::shared_ptr<Channel> channel_;
  Framing framing_;
  const HttpLimits& limits_;
  std::function<void(Interruption)> on_interruption_;
  std::function<void()> on_caught_up_;
  std::string queued_;
  std::string in_flight_;
  std::size_t written_ = 0;  // of `in_flight_`
  Clock::time_point last_progress_;
  int in_socket_ = 0;  // bytes that the client had not taken at the last tick
  bool streaming_ = false;
  bool writing_ = false;
  bool ended_ = false;
  std::atomic<bool> left_ = false;
};

}  // namespace windlass
