// Guesses at a sequence's next tokens. A guess changes no token: each position is drawn as it would have been, and
// guesses are kept only while they equal the draws.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "scheduler/request.h"

namespace windlass {

struct Guess {
  TokenId token = 0;
  float chance = 0;              // that it is right, if those before it are
  bool from_prediction = false;  // the request's own
};

// Serves one sequence, on the engine's thread.
class Drafter {
 public:
  virtual ~Drafter() = default;
  // Up to `most` guesses at what follows `tokens`, which only grow from call to call.
  virtual std::vector<Guess> guess(std::span<const TokenId> tokens, int most) = 0;
};

// A model that has a drafter of its own (ModelInfo::drafter) is also asked for guesses, where they promise more.
struct Speculation {
  std::function<std::unique_ptr<Drafter>(const Request& request, int choice)> make_drafter{};  // unset for none
  int most_drafts = 15;     // for one sequence in one step
  bool is_adaptive = true;  // if not, every guess is made and checked, whatever it costs
};

// Finds the sequence's last tokens earlier in it, or in the request's prediction, and guesses what followed them there.
// A match of fewer than `shortest` tokens is not used.
std::unique_ptr<Drafter> make_ngram_drafter(const Request& request, int shortest = 2);
// For benchmarks, whose requests pin every token to one id. Each guess is then right with this probability.
std::unique_ptr<Drafter> make_synthetic_drafter(const Request& request, int choice, double acceptance_rate);

}  // namespace windlass
