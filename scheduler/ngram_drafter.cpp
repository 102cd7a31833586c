// The drafter follows one place in the text for as long as the sequence repeats it, and looks for another when it does
// not. Every token tests the guess that would have been made, so the chances are learnt without drafting.
#include <algorithm>
#include <array>
#include <bit>

#include "scheduler/drafter.h"
#include "scheduler/odds.h"

namespace windlass {
namespace {

constexpr std::array kIndexedLengths{8, 4, 2};
constexpr int kLongestCompared = 32;
constexpr TokenId kBreak = -1;

class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(const Request& request, int shortest) : shortest_(shortest) {
    constexpr std::size_t kUsualReply = 4096;
    text_.assign(request.prompt.begin(), request.prompt.end());
    const std::size_t reply = std::min<std::size_t>(request.max_tokens, kUsualReply);
    latest_.resize(std::bit_ceil(2 * kIndexedLengths.size() * (text_.size() + request.prediction.size() + reply)));
    for (int end = 1; end < std::ssize(text_); ++end) index(end);
    prompt_length_ = static_cast<int>(text_.size());
    request.prediction.empty() ? find_match() : add_prediction(request.prediction);
  }

  std::vector<Guess> guess(std::span<const TokenId> tokens, int most) override {
    for (const TokenId token : tokens.subspan(prompt_length_ + generated_)) add(token);
    std::vector<Guess> guesses;
    for (int at = next_; matched_ >= shortest_ && std::ssize(guesses) < most; ++at) {
      // A match that runs into its own guesses repeats them.
      const TokenId token = at < std::ssize(text_) ? text_[at] : guesses[at - text_.size()].token;
      if (token == kBreak) break;
      guesses.push_back({token, odds(matched_ + at - next_).chance(), at >= prompt_length_ && at < prediction_end_});
    }
    return guesses;
  }

 private:
  // The reply is expected to begin where the prediction does.
  void add_prediction(std::span<const TokenId> prediction) {
    constexpr int kAsGoodAs = 8;
    text_.push_back(kBreak);
    next_ = static_cast<int>(text_.size());
    matched_ = std::max(kAsGoodAs, shortest_);
    for (const TokenId token : prediction) {
      text_.push_back(token);
      index(static_cast<int>(text_.size()) - 1);
    }
    prediction_end_ = static_cast<int>(text_.size());
    text_.push_back(kBreak);
  }

  // By powers of two, from 2 on.
  Odds& odds(int matched) {
    return odds_[std::clamp<std::size_t>(std::bit_width(static_cast<unsigned>(matched)), 2, odds_.size() + 1) - 2];
  }

  // The entry for the `length` tokens before `end`. Colliding ones overwrite each other, so a match is compared.
  int& entry(int end, int length) {
    std::uint64_t hash = length;
    for (int at = end - length; at < end; ++at)
      hash = (hash ^ static_cast<std::uint32_t>(text_[at])) * 0x9e3779b97f4a7c15U;
    return latest_[hash >> 32 & (latest_.size() - 1)];
  }

  void index(int end) {
    for (const int length : kIndexedLengths) {
      if (length <= end) entry(end, length) = end;
    }
  }

  void add(TokenId token) {
    const bool hit = matched_ > 0 && text_[next_] == token;
    if (matched_ > 0) odds(matched_).count(hit);
    text_.push_back(token);
    index(static_cast<int>(text_.size()) - 1);
    ++generated_;
    ++next_;
    matched_ = hit ? matched_ + 1 : 0;
    if (matched_ < kLongestCompared) find_match();
  }

  // Moves only to a longer match.
  void find_match() {
    const auto end = static_cast<int>(text_.size());
    for (const int length : kIndexedLengths) {
      const int found = length <= end ? entry(end, length) : 0;
      int matched = 0;
      while (matched < std::min(found, kLongestCompared) && text_[found - 1 - matched] == text_[end - 1 - matched])
        ++matched;
      if (matched < length || matched <= matched_) continue;
      next_ = found;
      matched_ = matched;
    }
  }

  int shortest_;
  std::vector<TokenId> text_;  // the prompt, any prediction between two breaks, and the reply
  std::vector<int> latest_;    // by hash, where an n-gram last ended
  int prompt_length_ = 0;
  int prediction_end_ = 0;
  int generated_ = 0;
  int next_ = 0;     // the place of the first guess
  int matched_ = 0;  // tokens before it that are the sequence's last
  std::array<Odds, 5> odds_{Odds(0.25F), Odds(0.5F), Odds(0.75F), Odds(0.9F), Odds(0.96F)};
};

}  // namespace

std::unique_ptr<Drafter> make_ngram_drafter(const Request& request, int shortest) {
  return std::make_unique<NgramDrafter>(request, shortest);
}

}  // namespace windlass
