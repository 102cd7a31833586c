#include "server/chat/constraint.h"

#include <algorithm>
#include <ctime>
#include <deque>

#include "graph/dtype.h"
#include "server/chat/schema.h"
#include "server/support/log.h"

namespace windlass {

struct CompiledGrammar {
  ffi::Owned<ffi::Matcher> matcher;
  std::vector<std::uint32_t> first_mask;
  std::mutex mutex;  // guards `matcher`
  std::atomic<bool> last_mask_was_costly = false;
};

namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::size_t kKeptGrammars = 32;
constexpr std::size_t kKeptGrammarBytes = 2 << 20;  // of their text; a compiled one is many times that
// A constraint is slow once a step has waited this long for it, and until this many masks in a row have taken less.
constexpr milliseconds kNoticeable{1};
constexpr int kQuickMasksToRecover = 16;
constexpr milliseconds kCostly{10};

// A mask is not slow just because its thread had no core.
std::chrono::nanoseconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// A place in a reply, and what may come next there. The mask is empty if the grammar has failed.
struct Place {
  ffi::Owned<ffi::Matcher> matcher{nullptr, ffi::wl_matcher_free};
  std::vector<std::uint32_t> mask;
};

bool allows(std::span<const std::uint32_t> mask, TokenId token) {
  return token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1U) != 0;
}

// One worker at a time has the matchers, with no lock held. The engine gives a token only after it has used the mask
// before it, so one token at most is waiting. A guess moves a copy of the matcher, which is adopted if it was right.
class GrammarConstraint : public TokenConstraint, public std::enable_shared_from_this<GrammarConstraint> {
 public:
  GrammarConstraint(std::shared_ptr<CompiledGrammar> grammar, WorkerPool& quick_maskers, WorkerPool& slow_maskers)
      : grammar_(std::move(grammar)),
        quick_maskers_(quick_maskers),
        slow_maskers_(slow_maskers),
        slow_for_(grammar_->last_mask_was_costly ? kQuickMasksToRecover : 0) {}

  void advance(TokenId token) override {
    const std::lock_guard lock(mutex_);
    if (!ahead_.empty() && guesses_.front() == token) {
      place_ = std::move(ahead_.front());
      ahead_.pop_front();
      guesses_.pop_front();
      return;
    }
    forget_guesses();
    waiting_token_ = token;
    has_mask_ = false;
    is_late_ = false;
    wake_worker();
  }

  void look_ahead(std::span<const TokenId> guesses) override {
    const std::lock_guard lock(mutex_);
    forget_guesses();
    guesses_.assign(guesses.begin(), guesses.end());
    wake_worker();
  }

  bool has_mask() const override { return has_mask_; }
  bool is_slow() const override { return slow_for_ > 0; }
  std::span<const std::uint32_t> mask() override { return mask_of(*place_); }

  bool wait_for_mask(Clock::time_point deadline) override {
    if (has_mask_) return true;
    if (is_late_) return false;  // the step behind the one that it was late for
    const Clock::time_point began = Clock::now();
    std::unique_lock lock(mutex_);
    const bool in_time = computed_.wait_until(lock, deadline, [this] { return has_mask_.load(); });
    is_late_ = !in_time;
    if (is_late_ || (Clock::now() - began > kNoticeable && cost_ > kNoticeable)) slow_for_ = kQuickMasksToRecover;
    return in_time;
  }

  std::span<const std::uint32_t> mask_after(int guesses, Clock::time_point deadline) override {
    std::unique_lock lock(mutex_);
    computed_.wait_until(lock, deadline, [&] { return std::ssize(ahead_) >= guesses || !is_working_; });
    if (std::ssize(ahead_) < guesses) return {};
    return ahead_[guesses - 1]->mask;
  }

 private:
  // The first place has no matcher of its own.
  std::span<const std::uint32_t> mask_of(const Place& place) const {
    return place.matcher ? place.mask : grammar_->first_mask;
  }

  void forget_guesses() {
    guesses_.clear();
    ahead_.clear();
    ++round_;
  }

  void wake_worker() {
    if (std::exchange(is_working_, true)) return;
    (grammar_->last_mask_was_costly ? slow_maskers_ : quick_maskers_).try_post([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->work();
    });
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (take_waiting_token(lock) || take_next_guess(lock)) computed_.notify_one();
    is_working_ = false;
    computed_.notify_one();
  }

  bool take_waiting_token(std::unique_lock<std::mutex>& lock) {
    const std::optional<TokenId> token = std::exchange(waiting_token_, {});
    if (!token) return false;
    const std::shared_ptr<Place> place = place_;
    lock.unlock();
    if (!place->matcher) {
      const std::lock_guard grammar_lock(grammar_->mutex);
      place->matcher.reset(ffi::wl_matcher_clone(grammar_->matcher.get()));
    }
    const std::chrono::nanoseconds began = thread_time();
    if (const auto error = step(*place, *token)) log_warning("A grammar failed: " + *error);
    lock.lock();
    cost_ = thread_time() - began;
    grammar_->last_mask_was_costly = cost_ > kCostly;
    if (is_slow()) slow_for_ = cost_ > kNoticeable ? kQuickMasksToRecover : slow_for_ - 1;
    has_mask_ = true;
    return true;
  }

  bool take_next_guess(std::unique_lock<std::mutex>& lock) {
    if (ahead_.size() == guesses_.size()) return false;
    const std::shared_ptr<const Place> from = ahead_.empty() ? place_ : ahead_.back();
    const TokenId guess = guesses_[ahead_.size()];
    if (!from->matcher || !allows(from->mask, guess)) return false;
    const std::int64_t round = round_;
    lock.unlock();
    auto place = std::make_shared<Place>();
    place->matcher.reset(ffi::wl_matcher_fork(from->matcher.get()));
    const bool has_failed = step(*place, guess).has_value();
    lock.lock();
    if (round == round_) has_failed ? guesses_.resize(ahead_.size()) : ahead_.push_back(std::move(place));
    return true;
  }

  // Returns the error, if there is one.
  std::optional<std::string> step(Place& place, TokenId token) const {
    place.mask.clear();
    try {
      ffi::call(ffi::wl_matcher_step, place.matcher.get(), ffi::Slice{&token, 1}, ffi::out(place.mask));
    } catch (const ffi::Error& error) {
      return error.what();
    }
    place.mask.resize(grammar_->first_mask.size());
    return {};
  }

  std::shared_ptr<CompiledGrammar> grammar_;
  WorkerPool& quick_maskers_;
  WorkerPool& slow_maskers_;
  bool is_late_ = false;

  std::mutex mutex_;
  std::condition_variable computed_;
  std::shared_ptr<Place> place_ = std::make_shared<Place>();
  std::optional<TokenId> waiting_token_;
  std::deque<TokenId> guesses_;
  std::deque<std::shared_ptr<Place>> ahead_;  // after each of the first guesses
  std::int64_t round_ = 0;                    // of guesses
  bool is_working_ = false;
  std::chrono::nanoseconds cost_{};
  std::atomic<bool> has_mask_ = true;
  std::atomic<int> slow_for_;
};

}  // namespace

// A sequence waits for one mask at a time, which bounds the workers' queues.
GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocabulary, std::vector<TokenId> eos_tokens)
    : tokenizer_(tokenizer),
      vocabulary_(vocabulary),
      eos_tokens_(std::move(eos_tokens)),
      quick_maskers_(share_of_cores(2, 8), SIZE_MAX),
      slow_maskers_(share_of_cores(1, 8), SIZE_MAX) {}

const ffi::Factory* GrammarCompiler::factory() {
  const std::lock_guard lock(factory_mutex_);
  if (factory_) return factory_.get();
  std::vector<ffi::Slice> bytes(vocabulary_);
  for (TokenId token = 0; token < vocabulary_; ++token) bytes[token] = ffi::in(tokenizer_.marked_bytes(token));
  factory_.reset(ffi::call(ffi::wl_factory_new, tokenizer_.handle(), ffi::in(bytes), ffi::in(eos_tokens_)));
  return factory_.get();
}

std::shared_ptr<CompiledGrammar> GrammarCompiler::compile_anew(const std::string& grammar) {
  ++compiled_;
  ffi::Owned<ffi::Matcher> matcher(ffi::call(ffi::wl_matcher_new, factory(), ffi::in(grammar)), ffi::wl_matcher_free);
  std::vector<std::uint32_t> mask;
  ffi::call(ffi::wl_matcher_step, matcher.get(), ffi::Slice{}, ffi::out(mask));
  mask.resize(ceil_div(vocabulary_, 32));
  if (std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; })) throw ffi::Error("no text matches it");
  return std::shared_ptr<CompiledGrammar>(new CompiledGrammar{std::move(matcher), std::move(mask)});
}

std::shared_ptr<CompiledGrammar> GrammarCompiler::compile(const std::string& grammar) {
  std::unique_lock lock(kept_mutex_);
  if (const auto found = std::ranges::find(kept_, grammar, &Kept::grammar); found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    kept_.push_front({grammar, std::async(std::launch::deferred, &GrammarCompiler::compile_anew, this, grammar)});
  }
  const auto compiled = kept_.front().compiled;
  std::size_t count = 0;
  std::size_t bytes = 0;
  kept_.remove_if([&](const Kept& kept) {
    bytes += kept.grammar.size();
    return ++count > kKeptGrammars || bytes > kKeptGrammarBytes;
  });
  lock.unlock();
  return compiled.get();
}

bool GrammarCompiler::can_enforce(const CallableTool& tool, const ReplySyntax& syntax) {
  try {
    return compile_anew(reply_grammar({.tools = {tool}, .must_call = true}, syntax, tokenizer_)) != nullptr;
  } catch (const ffi::Error&) {
    return false;
  }
}

std::shared_ptr<CompiledGrammar> GrammarCompiler::compile(ReplyRules rules, const ReplySyntax& syntax) {
  try {
    return compile(reply_grammar(rules, syntax, tokenizer_));
  } catch (const ffi::Error&) {
    for (CallableTool& tool : rules.tools) {
      if (tool.strict || can_enforce(tool, syntax)) continue;
      tool.parameters = outline_schema(tool.parameters);
      if (!can_enforce(tool, syntax)) tool.parameters = {{"additionalProperties", true}};
    }
  }
  return compile(reply_grammar(rules, syntax, tokenizer_));
}

std::shared_ptr<TokenConstraint> GrammarCompiler::start(std::shared_ptr<CompiledGrammar> grammar) {
  return std::make_shared<GrammarConstraint>(std::move(grammar), quick_maskers_, slow_maskers_);
}

}  // namespace windlass
