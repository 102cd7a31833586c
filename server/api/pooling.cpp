#include "server/api/pooling.h"

#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <numeric>

#include "server/support/log.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;

// The engine's thread only stores vectors. The first to end the call answers it.
class PoolingCall : public std::enable_shared_from_this<PoolingCall> {
 public:
  PoolingCall(const Call& call, std::size_t inputs, std::function<std::string(Pooled)> write)
      : service_(call.service),
        reply_(call.reply),
        label_(call.id + ' ' + call.path),
        arrived_(call.arrived),
        write_(std::move(write)),
        inputs_(inputs),
        unfinished_(inputs),
        pooled_{std::vector<std::vector<float>>(inputs)} {}

  void submit(std::vector<Request> requests) {
    for (std::size_t index = 0; index < inputs_; ++index) {
      tokens_ += std::ssize(requests[index].prompt);
      requests[index].on_event = [self = shared_from_this(), index](Event event) {
        self->deliver(index, std::move(event));
      };
    }
    const std::scoped_lock lock(submitting_);
    first_id_ = service_.engine->submit(std::move(requests));
    reply_->on_interruption([weak = weak_from_this()](Interruption reason) {
      if (const auto self = weak.lock()) self->interrupt(reason);
    });
  }

 private:
  void deliver(std::size_t index, Event event) {
    ++service_.metrics.finished[static_cast<std::size_t>(event.finish.value_or(FinishReason::stop))];
    if (event.finish == FinishReason::error) {
      reply_->post([self = shared_from_this(), error = std::move(event.error)] { self->fail(ApiError(500, error)); });
    } else if (event.finish == FinishReason::cancelled) {
      reply_->post([self = shared_from_this()] { self->interrupt(Interruption::server); });
    } else {
      if (unfinished_ == inputs_) service_.metrics.queue_seconds.observe(seconds(event.admitted - arrived_));
      cached_tokens_ += event.cached_tokens;
      pooled_.vectors[index] = std::move(event.pooled);
      if (--unfinished_ > 0) return;
      // Vectors can run to megabytes of JSON, which would hold up a network thread's other replies.
      const auto send = [self = shared_from_this()] { self->send(); };
      if (!service_.light_work.try_post(send)) reply_->post(send);
    }
  }

  void send() {
    try {
      pooled_.tokens = tokens_;
      answer({200, write_(std::move(pooled_))});
    } catch (const std::exception& error) {
      answer(ApiError(500, error.what()).response(Dialect::openai));
    }
  }

  void interrupt(Interruption reason) {
    const int status = reason == Interruption::client_left ? kClientClosedRequest : 503;
    fail(ApiError(status, "The server stopped before the reply was finished."));
  }

  void fail(const ApiError& error) {
    if (is_answered_) return;
    answer(error.response(Dialect::openai));
    const std::scoped_lock lock(submitting_);
    for (std::size_t index = 0; index < inputs_; ++index) service_.engine->cancel(first_id_ + index);
  }

  void answer(HttpResponse response) {
    if (is_answered_.exchange(true)) return;
    const double total = seconds(Clock::now() - arrived_);
    service_.metrics.request_seconds.observe(total);
    service_.metrics.prompt_tokens.observe(static_cast<double>(tokens_));
    std::array<char, 128> line{};
    std::snprintf(line.data(), line.size(), " %d inputs=%zu prompt=%d cached=%d total=%.3fs", response.status, inputs_,
                  static_cast<int>(tokens_), cached_tokens_.load(), total);
    log_info(label_ + line.data());
    reply_->send(std::move(response));
  }

  Service& service_;
  std::shared_ptr<Reply> reply_;
  std::string label_;
  Clock::time_point arrived_;
  std::function<std::string(Pooled)> write_;
  std::size_t inputs_;
  std::size_t unfinished_;
  Pooled pooled_;
  std::int64_t tokens_ = 0;
  std::atomic<int> cached_tokens_ = 0;
  std::atomic<bool> is_answered_ = false;
  std::mutex submitting_;   // an input may fail before the engine has said its id
  RequestId first_id_ = 0;  // the inputs' ids count up from it
};

}  // namespace

const Pooling& pooling_of(const Call& call) {
  if (const auto& pooling = call.service.info().pooling) return *pooling;
  throw ApiError(400,
                 "This model generates text, so it cannot serve " + call.path +
                     ". Serve an embedding or reranking model, or this one with --convert embed or classify.",
                 "model");
}

void pool(const Call& call, std::vector<Request> inputs, std::function<std::string(Pooled)> write) {
  call.check_wanted();
  try {
    const auto job = std::make_shared<PoolingCall>(call, inputs.size(), std::move(write));
    job->submit(std::move(inputs));
  } catch (const InvalidInput& error) {
    throw ApiError(400, error.what());
  } catch (const EngineUnavailable& error) {
    throw ApiError(call.service.engine->healthy() ? 429 : 503, error.what());
  }
}

bool wants_normalising(const Call& call) {
  const Field older = call.body[pooling_of(call).task == PoolingTask::embed ? "normalize" : "activation"];
  return call.body["use_activation"].or_else(older).flag_or(pooling_of(call).normalises);
}

void scale_to_unit_length(std::vector<float>& vector) {
  const auto add_square = [](double sum, double value) { return sum + value * value; };
  const double length = std::max(std::sqrt(std::accumulate(vector.begin(), vector.end(), 0.0, add_square)), 1e-12);
  for (float& value : vector) value = static_cast<float>(value / length);
}

Json pooled_usage(std::int64_t tokens) {
  return {{"prompt_tokens", tokens}, {"total_tokens", tokens}, {"completion_tokens", 0}};
}

}  // namespace windlass
