// A request's allowed_token_ids and bad_words, as a constraint.
#pragma once

#include <memory>
#include <vector>

#include "model_runner/sampling_params.h"

namespace windlass {

class TokenFilter {
 public:
  // With no `allowed`, every token below `usable` is.
  TokenFilter(int vocabulary, int usable, std::span<const TokenId> allowed);

  // The last of these tokens may not follow the others in a reply.
  void ban(std::vector<TokenId> phrase);
  // What may follow `reply`, within `grammar`'s mask if that is not empty. Empty if nothing may.
  void write_mask(std::span<const TokenId> reply, std::span<const std::uint32_t> grammar,
                  std::vector<std::uint32_t>& mask) const;

 private:
  std::vector<std::uint32_t> always_;
  std::vector<std::vector<TokenId>> phrases_;  // of several tokens
};

// For one choice. `grammar` may be null.
std::shared_ptr<TokenConstraint> filtered(std::shared_ptr<const TokenFilter> filter,
                                          std::shared_ptr<TokenConstraint> grammar);

}  // namespace windlass
