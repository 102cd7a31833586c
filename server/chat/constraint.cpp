#include "server/chat/constraint.h"

#include <algorithm>

#include "graph/dtype.h"
#include "server/log.h"

namespace windlass {
namespace {

constexpr std::size_t kMaxWaitingMasks = 4096;

// A worker usually has the mask ready. If none has started on it, the engine computes it rather than wait.
class GrammarConstraint : public TokenConstraint, public std::enable_shared_from_this<GrammarConstraint> {
 public:
  GrammarConstraint(const ffi::Matcher* matcher, std::vector<std::uint32_t> first_mask, WorkerPool& maskers)
      : matcher_(ffi::wl_matcher_clone(matcher), ffi::wl_matcher_free),
        mask_(std::move(first_mask)),
        maskers_(maskers) {}

  void advance(TokenId token) override {
    {
      const std::lock_guard lock(mutex_);
      unread_.push_back(token);
    }
    maskers_.try_post([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->mask();
    });
  }

  std::span<const std::uint32_t> mask() override {
    const std::lock_guard lock(mutex_);
    if (unread_.empty() || mask_.empty()) return mask_;
    const std::size_t words = mask_.size();
    mask_.clear();
    try {
      ffi::call(ffi::wl_matcher_step, matcher_.get(), ffi::in(unread_), ffi::out(mask_));
      mask_.resize(words);
    } catch (const ffi::Error& error) {
      log_warning(std::string("A grammar failed: ") + error.what());
    }
    unread_.clear();
    return mask_;
  }

 private:
  ffi::Owned<ffi::Matcher> matcher_;
  std::mutex mutex_;
  std::vector<TokenId> unread_;
  std::vector<std::uint32_t> mask_;
  WorkerPool& maskers_;
};

}  // namespace

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocabulary, std::vector<TokenId> eos_tokens)
    : tokenizer_(tokenizer),
      vocabulary_(vocabulary),
      eos_tokens_(std::move(eos_tokens)),
      maskers_(share_of_cores(1, 8), kMaxWaitingMasks) {}

const ffi::Factory* GrammarCompiler::factory() {
  const std::lock_guard lock(mutex_);
  if (!factory_) factory_.reset(ffi::call(ffi::wl_factory_new, tokenizer_.handle(), vocabulary_, ffi::in(eos_tokens_)));
  return factory_.get();
}

std::vector<std::shared_ptr<TokenConstraint>> GrammarCompiler::compile(const std::string& grammar, int choices) {
  const ffi::Owned<ffi::Matcher> matcher(ffi::call(ffi::wl_matcher_new, factory(), ffi::in(grammar)),
                                         ffi::wl_matcher_free);
  std::vector<std::uint32_t> mask;
  ffi::call(ffi::wl_matcher_step, matcher.get(), ffi::Slice{}, ffi::out(mask));
  mask.resize(ceil_div(vocabulary_, 32));
  if (std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; })) throw ffi::Error("no text matches it");
  std::vector<std::shared_ptr<TokenConstraint>> constraints(choices);
  for (auto& constraint : constraints) constraint = std::make_shared<GrammarConstraint>(matcher.get(), mask, maskers_);
  return constraints;
}

}  // namespace windlass
