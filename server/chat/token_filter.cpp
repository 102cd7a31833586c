#include "server/chat/token_filter.h"

#include <algorithm>

#include "graph/dtype.h"

namespace windlass {
namespace {

void allow(std::vector<std::uint32_t>& mask, TokenId token) { mask[token / 32] |= 1U << token % 32; }
void forbid(std::vector<std::uint32_t>& mask, TokenId token) { mask[token / 32] &= ~(1U << token % 32); }

class FilteredConstraint final : public TokenConstraint {
 public:
  FilteredConstraint(std::shared_ptr<const TokenFilter> filter, std::shared_ptr<TokenConstraint> grammar)
      : filter_(std::move(filter)), grammar_(std::move(grammar)) {}

  void advance(TokenId token) override {
    reply_.push_back(token);
    if (grammar_) grammar_->advance(token);
  }

  bool has_mask() const override { return !grammar_ || grammar_->has_mask(); }
  bool is_slow() const override { return grammar_ && grammar_->is_slow(); }
  bool wait_for_mask(std::chrono::steady_clock::time_point deadline) override {
    return !grammar_ || grammar_->wait_for_mask(deadline);
  }

  std::span<const std::uint32_t> mask() override {
    const std::span<const std::uint32_t> within = grammar_ ? grammar_->mask() : std::span<const std::uint32_t>();
    if (grammar_ && within.empty()) return {};
    filter_->write_mask(reply_, within, mask_);
    return mask_;
  }

  void look_ahead(std::span<const TokenId> guesses) override {
    guesses_.assign(guesses.begin(), guesses.end());
    if (grammar_) grammar_->look_ahead(guesses);
  }

  std::span<const std::uint32_t> mask_after(int guesses, std::chrono::steady_clock::time_point deadline) override {
    const std::span<const std::uint32_t> within =
        grammar_ ? grammar_->mask_after(guesses, deadline) : std::span<const std::uint32_t>();
    if (grammar_ && within.empty()) return {};
    reply_.insert(reply_.end(), guesses_.begin(), guesses_.begin() + guesses);
    filter_->write_mask(reply_, within, mask_);
    reply_.resize(reply_.size() - guesses);
    return mask_;
  }

 private:
  std::shared_ptr<const TokenFilter> filter_;
  std::shared_ptr<TokenConstraint> grammar_;
  std::vector<TokenId> reply_;
  std::vector<TokenId> guesses_;
  std::vector<std::uint32_t> mask_;
};

}  // namespace

TokenFilter::TokenFilter(int vocabulary, int usable, std::span<const TokenId> allowed)
    : always_(ceil_div(vocabulary, 32)) {
  for (TokenId token = 0; allowed.empty() && token < usable; ++token) allow(always_, token);
  for (const TokenId token : allowed) allow(always_, token);
}

void TokenFilter::ban(std::vector<TokenId> phrase) {
  if (phrase.size() == 1) forbid(always_, phrase.front());
  if (phrase.size() > 1) phrases_.push_back(std::move(phrase));
}

void TokenFilter::write_mask(std::span<const TokenId> reply, std::span<const std::uint32_t> grammar,
                             std::vector<std::uint32_t>& mask) const {
  mask = always_;
  for (std::size_t word = 0; word < grammar.size(); ++word) mask[word] &= grammar[word];
  for (const std::vector<TokenId>& phrase : phrases_) {
    const auto lead = std::span(phrase).first(phrase.size() - 1);
    if (reply.size() >= lead.size() && std::ranges::equal(reply.last(lead.size()), lead)) forbid(mask, phrase.back());
  }
  if (std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; })) mask.clear();
}

std::shared_ptr<TokenConstraint> filtered(std::shared_ptr<const TokenFilter> filter,
                                          std::shared_ptr<TokenConstraint> grammar) {
  return std::make_shared<FilteredConstraint>(std::move(filter), std::move(grammar));
}

}  // namespace windlass
