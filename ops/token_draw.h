// Draws a token from adjusted logits without sorting the vocabulary: steps 5 and 6 of graph/sampling.h.
#pragma once

#include <span>
#include <vector>

#include "graph/sampling.h"
#include "ops/kernels/kernels.h"

namespace windlass::cpu {

// Keeps its buffers between draws, so each thread has its own.
class TokenDraw {
 public:
  // `largest` is the largest logit, and finite. Overwrites the logits.
  TokenId draw(const Kernels& kernels, const SampleRow& row, std::span<float> logits, float largest);

 private:
  struct Candidate {
    TokenId token;
    float weight;
  };

  float lowest_possible_weight(const SampleRow& row, double total);
  void collect(std::span<const float> weights, std::size_t block, float floor);
  template <class Measure>
  void keep_heaviest(double wanted, Measure measure);
  double mass() const;
  TokenId pick(double target) const;

  std::vector<Span> blocks_;
  std::vector<Candidate> candidates_;  // in id order
  std::vector<float> undecided_;
};

}  // namespace windlass::cpu
