#include "ops/token_draw.h"

#include <algorithm>
#include <functional>
#include <limits>

namespace windlass::cpu {
namespace {

// Each block's sum and largest weight come with the exponentials, and let most blocks be skipped afterwards.
constexpr std::size_t kBlock = 256;
constexpr float kLightest = std::numeric_limits<float>::min();
constexpr int kDigitBits = 10;

std::span<const float> block_of(std::span<const float> weights, std::size_t block) {
  return weights.subspan(block * kBlock, std::min(kBlock, weights.size() - block * kBlock));
}

}  // namespace

TokenId TokenDraw::draw(const Kernels& kernels, const SampleRow& row, std::span<float> logits, float largest) {
  const float sharpness = std::min(1 / row.temperature, std::numeric_limits<float>::max());
  double total = 0;
  blocks_.clear();
  for (std::size_t first = 0; first < logits.size(); first += kBlock) {
    const std::size_t count = std::min(kBlock, logits.size() - first);
    blocks_.push_back(kernels.exponentiate(&logits[first], largest, sharpness, &logits[first], count));
    total += blocks_.back().sum;
  }

  candidates_.clear();
  if (row.top_k <= 0 && row.top_p >= 1 && row.min_p <= 0) {
    const double target = row.uniform * total;
    double before = 0;
    std::size_t block = 0;
    for (; before + blocks_[block].sum <= target; ++block) before += blocks_[block].sum;
    collect(logits, block, kLightest);
    return pick(target - before);
  }

  const float floor = lowest_possible_weight(row, total);
  for (std::size_t block = 0; block < blocks_.size(); ++block) collect(logits, block, floor);
  if (row.top_k > 0) keep_heaviest(row.top_k, [](float) { return 1.0; });
  if (row.top_p < 1) {
    const double remaining = row.top_k > 0 || row.min_p > 0 ? mass() : total;
    keep_heaviest(row.top_p * remaining, [](float weight) { return double{weight}; });
  }
  return pick(row.uniform * mass());
}

// A bound that is cheap to find: no lighter token survives the cuts.
float TokenDraw::lowest_possible_weight(const SampleRow& row, double total) {
  float floor = std::clamp(row.min_p, kLightest, 1.0F);
  if (row.top_k > 0 && row.top_k <= std::ssize(blocks_)) {
    undecided_.clear();
    for (const Span& block : blocks_) undecided_.push_back(block.largest);
    std::ranges::nth_element(undecided_, undecided_.begin() + row.top_k - 1, std::greater());
    floor = std::max(floor, undecided_[row.top_k - 1]);
  } else if (row.top_k <= 0 && row.min_p <= 0) {
    // Even if every token were this light, together they would hold half of what top_p leaves out.
    floor = std::max(floor, static_cast<float>((1 - row.top_p) * total / (2.0 * kBlock * blocks_.size())));
  }
  return floor;
}

void TokenDraw::collect(std::span<const float> weights, std::size_t block, float floor) {
  if (blocks_[block].largest < floor) return;
  std::array<Candidate, kBlock> found;
  std::size_t count = 0;
  auto token = static_cast<TokenId>(block * kBlock);
  for (const float weight : block_of(weights, block)) {
    found[count] = {token++, weight};
    count += weight >= floor ? 1 : 0;
  }
  candidates_.insert(candidates_.end(), found.begin(), found.begin() + count);
}

// Keeps the fewest heaviest whose measures reach `wanted`, and their equals. Weights lie in (0, 1], where floats order
// as their low 30 bits do, so the threshold is found a digit at a time.
template <class Measure>
void TokenDraw::keep_heaviest(double wanted, Measure measure) {
  undecided_.resize(candidates_.size());
  std::ranges::transform(candidates_, undecided_.begin(), &Candidate::weight);
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    const auto digit_of = [shift](float weight) {
      return std::bit_cast<std::uint32_t>(weight) >> shift & ((1U << kDigitBits) - 1);
    };
    std::array<double, 1U << kDigitBits> measures{};
    for (const float weight : undecided_) measures[digit_of(weight)] += measure(weight);
    const auto lowest = std::ranges::find_if(measures, [](double sum) { return sum > 0; }) - measures.begin();
    auto chosen = std::ssize(measures) - 1;
    for (; chosen > lowest && (measures[chosen] == 0 || measures[chosen] < wanted); --chosen)
      wanted -= measures[chosen];
    std::erase_if(undecided_, [&](float weight) { return digit_of(weight) != chosen; });
  }
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < undecided_.front(); });
}

double TokenDraw::mass() const {
  double sum = 0;
  for (const Candidate& candidate : candidates_) sum += candidate.weight;
  return sum;
}

TokenId TokenDraw::pick(double target) const {
  double running = 0;
  for (const Candidate& candidate : candidates_) {
    running += candidate.weight;
    if (running > target) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace windlass::cpu
