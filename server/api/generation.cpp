#include "server/api/generation.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <mutex>

#include "server/chat/text_stream.h"
#include "server/support/log.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kLongestWrite = 64 << 10;

// The engine's thread only fills the mailbox. All else happens as the reply's work, one piece at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(const Call& call, ReplyJob job, std::unique_ptr<Responder> responder)
      : service_(call.service),
        reply_(call.reply),
        label_(call.id + ' ' + call.path),
        arrived_(call.arrived),
        dialect_(call.dialect),
        job_(std::move(job)),
        responder_(std::move(responder)),
        choices_per_prompt_(job_.requests.front().choices),
        min_tokens_(job_.requests.front().min_tokens),
        has_logprobs_(job_.requests.front().sampling.top_logprobs || job_.requests.front().prompt_top_logprobs),
        prompts_(job_.requests.size()),
        unfinished_(choices_per_prompt_ * static_cast<int>(prompts_.size())),
        choices_(unfinished_, Choice{TextStream(job_.text.stops, job_.text.include_stop)}),
        totals_(job_.stream ? 0 : unfinished_) {}

  void submit() {
    for (std::size_t prompt = 0; prompt < prompts_.size(); ++prompt) {
      Request& request = job_.requests[prompt];
      usage_.prompt_tokens += static_cast<int>(request.prompt.size());
      usage_.has_prediction |= !request.prediction.empty();
      if (job_.grammar || job_.filter)
        std::generate_n(std::back_inserter(request.constraints), request.choices, [this] { return constraint(); });
    }
    // The listeners own this, so it must not own them.
    std::vector<Request> requests = std::move(job_.requests);
    for (std::size_t prompt = 0; prompt < requests.size(); ++prompt) {
      requests[prompt].on_event = [self = shared_from_this(), prompt](Event event) {
        self->deliver(prompt, std::move(event));
      };
    }
    first_id_ = service_.engine->submit(std::move(requests));
    reply_->post([self = shared_from_this()] { self->start(); });
  }

 private:
  struct Mail {
    std::size_t prompt;
    Event event;
    Clock::time_point time;
  };

  struct Prompt {
    bool cache_counted = false;
    std::shared_ptr<const std::vector<ScoredToken>> scores;
  };

  struct Choice {
    TextStream text;
    int tokens = 0;
    bool started = false;
    bool finished = false;
    Clock::time_point first_time{};
    Clock::time_point last_time{};
  };

  std::shared_ptr<TokenConstraint> constraint() const {
    const std::shared_ptr<TokenConstraint> grammar = job_.grammar ? service_.grammars->start(job_.grammar) : nullptr;
    return job_.filter ? filtered(job_.filter, grammar) : grammar;
  }

  void cancel() {
    for (std::size_t prompt = 0; prompt < prompts_.size(); ++prompt) service_.engine->cancel(first_id_ + prompt);
  }

  // A reply that neither streams nor looks for stop strings sleeps until a choice ends.
  void deliver(std::size_t prompt, Event event) {
    const bool urgent = job_.stream || !job_.text.stops.empty() || event.finish;
    {
      const std::lock_guard lock(mutex_);
      mailbox_.push_back({prompt, std::move(event), Clock::now()});
      if (!urgent || std::exchange(drain_is_due_, true)) return;
    }
    reply_->post([self = shared_from_this()] { self->drain(); });
  }

  void start() {
    if (job_.stream) {
      reply_->begin_stream();
      responder_->open(events_);
    }
    reply_->on_interruption([weak = weak_from_this()](Interruption reason) {
      if (const auto self = weak.lock()) self->interrupt(reason);
    });
    drain();
  }

  void drain() {
    {
      const std::lock_guard lock(mutex_);
      std::ranges::move(mailbox_, std::back_inserter(unread_));
      mailbox_.clear();
      drain_is_due_ = false;
    }
    try {
      for (; !unread_.empty() && !ended_ && !paused_; unread_.pop_front()) {
        read(unread_.front());
        if (events_.size() >= kLongestWrite) write();
      }
      if (!ended_ && unfinished_ == 0) finish();
      write();
    } catch (const std::exception& error) {
      fail(ApiError(500, error.what()), FinishReason::error);
    }
  }

  // While the client is behind, the engine makes no more for it, and what it has made stays as compact events.
  void write() {
    if (ended_ || events_.empty()) return;
    reply_->write(std::exchange(events_, {}));
    paused_ = reply_->is_backed_up();
    if (!paused_) return;
    service_.engine->pause(first_id_, true);
    reply_->when_caught_up([self = shared_from_this()] {
      self->paused_ = false;
      self->service_.engine->pause(self->first_id_, false);
      self->drain();
    });
  }

  void read(Mail& mail) {
    Event& event = mail.event;
    Prompt& prompt = prompts_[mail.prompt];
    Delta delta{.index = static_cast<int>(mail.prompt) * choices_per_prompt_ + event.choice};
    Choice& choice = choices_[delta.index];
    if (choice.finished) return;  // sampled past a stop string
    if (event.finish == FinishReason::error) {
      return fail(ApiError(event.blames_request ? 400 : 500, event.error), FinishReason::error);
    }
    if (event.finish == FinishReason::cancelled) return interrupt(Interruption::server);

    if (event.choice == 0 && !std::exchange(prompt.cache_counted, true)) {
      usage_.cached_tokens += event.cached_tokens;
      prompt.scores = std::make_shared<std::vector<ScoredToken>>(std::move(event.prompt_tokens));
    }
    usage_.accepted_predictions += event.accepted_predictions;
    usage_.rejected_predictions += event.rejected_predictions;
    delta.first = !std::exchange(choice.started, true);
    if (delta.first) delta.prompt_scores = prompt.scores;
    time(choice, delta.first, mail);
    job_.discard_output ? void(delta.finish = FinishReason::length) : detokenize(event, choice, delta);
    if (delta.finish) end_choice(choice, *delta.finish);
    if (delta.finish && !event.finish) service_.engine->cancel(first_id_ + mail.prompt, event.choice);
    job_.stream ? responder_->add(delta, usage_, events_) : accumulate(std::move(delta));
  }

  bool is_shown(TokenId token) const {
    return !job_.text.skip_special_tokens || !service_.tokenizer.is_special(token) ||
           std::ranges::count(job_.text.kept_specials, token) > 0;
  }

  void detokenize(Event& event, Choice& choice, Delta& delta) {
    for (ScoredToken& scored : event.tokens) {
      const TokenId token = scored.token;
      const bool is_stop = event.finish == FinishReason::stop && &scored == &event.tokens.back();
      delta.tokens.push_back(std::move(scored));
      ++usage_.completion_tokens;
      const bool may_stop = ++choice.tokens > min_tokens_;
      if (is_stop && std::ranges::count(service_.turn_ends, token) == 0) delta.stopped_by = token;
      if (is_shown(token) && (!is_stop || job_.text.include_stop)) {
        delta.text += choice.text.add(service_.tokenizer.bytes(token), may_stop);
      }
      delta.text_ends.push_back(delta.text.size());
      if (choice.text.stopped_by()) {
        delta.finish = FinishReason::stop;
        delta.stopped_by = *choice.text.stopped_by();
        return;
      }
    }
    delta.finish = event.finish;
    if (delta.finish) delta.text += choice.text.flush();
  }

  void accumulate(Delta delta) {
    Delta& total = totals_[delta.index];
    if (delta.first) {
      total = std::move(delta);
      return;
    }
    for (const std::size_t end : delta.text_ends) total.text_ends.push_back(total.text.size() + end);
    total.text += delta.text;
    std::ranges::move(delta.tokens, std::back_inserter(total.tokens));
    total.finish = delta.finish;
    total.stopped_by = std::move(delta.stopped_by);
  }

  void time(Choice& choice, bool first, const Mail& mail) {
    const Clock::time_point now = last_token_ = mail.time;
    if (!first_token_) {
      service_.metrics.queue_seconds.observe(seconds(mail.event.admitted - arrived_));
      service_.metrics.prefill_seconds.observe(seconds(now - mail.event.admitted));
      first_token_ = now - arrived_;
      service_.metrics.first_token_seconds.observe(seconds(*first_token_));
    }
    first ? void(choice.first_time = now)
          : service_.metrics.inter_token_seconds.observe(seconds(now - choice.last_time));
    choice.last_time = now;
  }

  void end_choice(Choice& choice, FinishReason reason) {
    choice.finished = true;
    --unfinished_;
    outcome_ = reason;
    ++service_.metrics.finished[static_cast<std::size_t>(reason)];
    if (choice.tokens < 2) return;
    service_.metrics.seconds_per_token.observe(seconds(choice.last_time - choice.first_time) / (choice.tokens - 1));
  }

  void finish() {
    if (job_.stream) responder_->close(usage_, events_);
    end(200);
    if (job_.stream) return reply_->end_stream(std::move(events_));
    // Logprobs can run to megabytes of JSON, which would hold up other streams.
    const auto send = [self = shared_from_this()] { self->send_whole(); };
    if (!has_logprobs_ || !service_.light_work.try_post(send)) send();
  }

  void send_whole() {
    try {
      reply_->send({200, responder_->whole(totals_, usage_)});
    } catch (const std::exception& error) {
      reply_->send(ApiError(500, error.what()).response(dialect_));
    }
  }

  void interrupt(Interruption reason) {
    const int status = reason == Interruption::client_left ? kClientClosedRequest : 503;
    fail(ApiError(status, "The server stopped before the reply was finished."), FinishReason::cancelled);
  }

  void fail(const ApiError& error, FinishReason reason) {
    if (ended_) return;
    cancel();
    for (Choice& choice : choices_) {
      if (!choice.finished) end_choice(choice, reason);
    }
    end(error.status);
    if (!job_.stream) return reply_->send(error.response(dialect_));
    responder_->fail(error, events_);
    reply_->end_stream(std::move(events_));
  }

  void end(int status) {
    ended_ = true;
    const double total = seconds(Clock::now() - arrived_);
    service_.metrics.request_seconds.observe(total);
    service_.metrics.prompt_tokens.observe(usage_.prompt_tokens);
    service_.metrics.generated_tokens.observe(usage_.completion_tokens);
    service_.metrics.longest_choice_tokens.observe(std::ranges::max_element(choices_, {}, &Choice::tokens)->tokens);
    if (first_token_) service_.metrics.decode_seconds.observe(seconds(last_token_ - arrived_ - *first_token_));
    std::array<char, 160> line{};
    std::snprintf(line.data(), line.size(), " %d %s prompt=%d cached=%d generated=%d first_token=%.3fs total=%.3fs",
                  status, name_of(outcome_), usage_.prompt_tokens, usage_.cached_tokens, usage_.completion_tokens,
                  first_token_ ? seconds(*first_token_) : total, total);
    log_info(label_ + line.data());
  }

  Service& service_;
  std::shared_ptr<Reply> reply_;
  std::string label_;
  Clock::time_point arrived_;
  Dialect dialect_;
  ReplyJob job_;
  std::unique_ptr<Responder> responder_;
  int choices_per_prompt_;
  int min_tokens_;
  bool has_logprobs_;
  std::vector<Prompt> prompts_;
  RequestId first_id_ = 0;  // the prompts' ids count up from it
  int unfinished_;
  std::vector<Choice> choices_;
  std::vector<Delta> totals_;
  Usage usage_;
  std::string events_;
  std::optional<Clock::duration> first_token_;
  Clock::time_point last_token_;
  FinishReason outcome_ = FinishReason::stop;
  bool ended_ = false;
  bool paused_ = false;
  std::deque<Mail> unread_;

  std::mutex mutex_;
  std::vector<Mail> mailbox_;
  bool drain_is_due_ = true;  // `start` does the first
};

}  // namespace

void generate(const Call& call, ReplyJob job, std::unique_ptr<Responder> responder) {
  call.check_wanted();
  try {
    std::make_shared<Generation>(call, std::move(job), std::move(responder))->submit();
  } catch (const InvalidInput& error) {
    throw ApiError(400, error.what());
  } catch (const EngineUnavailable& error) {
    throw ApiError(call.service.engine->healthy() ? 429 : 503, error.what());
  }
}

}  // namespace windlass
