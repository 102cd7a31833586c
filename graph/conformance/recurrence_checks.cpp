#include <algorithm>
#include <numeric>

#include "graph/conformance/trial.h"
#include "graph/sampling.h"

namespace windlass::conformance {
namespace {

struct Sizes {
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
};

// Tokens that take one numbered state to another.
struct Advance {
  int tokens;
  int source;
  int destination;
};

// States over shuffled pages, each after the pages of another layer.
class States {
 public:
  States(Trial& trial, const Sizes& sizes, int count = 4) : trial_(trial) {
    const std::int64_t channels = 2 * sizes.key_heads * sizes.key_size + sizes.value_heads * sizes.value_size;
    const auto for_each_head = [&](float mean, float deviation) {
      return Weight::from_values("heads", sizes.value_heads, 1, {}, trial.normal(sizes.value_heads, mean, deviation));
    };
    delta_ = {.key_heads = sizes.key_heads,
              .key_size = sizes.key_size,
              .taps = trial.matrix(channels, 4, DType::f32),
              .log_decay = for_each_head(-2, 2),
              .step_bias = for_each_head(0, 1),
              .norm = trial.norm(NormKind::rms, sizes.value_size, DType::f32)};
    pages_.resize(round_up(count * stride(), 2));
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, trial.random());
    CacheLayout layout;
    layout.lanes = 2;
    layout.layers = {{.page = {.state_floats = delta_.page_floats()},
                      .lane = 1,
                      .pages_per_block = 2,
                      .first_state_page = kOthersPages}};
    trial.allocate_cache(layout, std::ssize(pages_) / 2);
  }

  void check(const std::vector<Advance>& advances, DType type = DType::f32, bool follows_a_product = false) {
    std::vector<StateRow> rows;
    int total = 0;
    for (const auto& [tokens, source, destination] : advances) {
      rows.push_back({total, tokens, source < 0 ? StateRow::kZeros : source * stride(), destination * stride()});
      total += tokens;
    }
    const Dim tokens = trial_.size(Symbol::tokens, total);
    const std::int64_t heads = delta_.value_heads();
    const Value qkv = trial_.floats({tokens, delta_.taps.rows()});
    const Value z = trial_.floats({tokens, heads * delta_.value_size()});
    const Value b = follows_a_product ? linear(trial_.floats({tokens, 64}, type), trial_.matrix(heads, 64, type),
                                               precision_on(trial_.tested(), type))
                                      : trial_.floats({tokens, heads});
    const Value out = gated_delta(
        delta_, {qkv, z, b, trial_.floats({tokens, heads}, DType::f32, 3),
                 trial_.integers({trial_.size(Symbol::sequences, std::ssize(rows)), kWordsOf<StateRow>}, rows),
                 trial_.integers({trial_.size(Symbol::pages, std::ssize(pages_))}, pages_)});
    trial_.check({with_type(out, type)});
  }

 private:
  static constexpr int kOthersPages = 3;

  int stride() const { return kOthersPages + static_cast<int>(delta_.state_pages()); }

  Trial& trial_;
  op::GatedDelta delta_;
  std::vector<std::int32_t> pages_;
};

void check_gated_delta(Trial& trial, const Sizes& sizes) {
  States states(trial, sizes);
  states.check({{70, -1, 0}, {1, -1, 1}, {2, -1, 2}});
  states.check({{1, 0, 0}, {2, 1, 1}, {5, 2, 2}});
  states.check({{1, 0, 1}, {19, 0, 3}, {1, -1, 2}});  // a snapshot read twice, and a used state begun again
  states.check({{1, 0, 0}, {1, 1, 1}, {1, 2, 2}, {1, 3, 3}});
  states.check({{1, 3, 3}});
}

// After a product, as in a model, with more heads than a large GPU has units.
void check_decoding(Trial& trial) {
  constexpr int kSequences = 50;
  States states(trial, {8, 48, 16, 16}, kSequences);
  for (const int longest : {3, 1, 8, 1}) {
    std::vector<Advance> advances(longest == 8 ? 20 : kSequences);
    for (int i = 0; i < std::ssize(advances); ++i) advances[i] = {1 + i % longest, longest == 3 ? -1 : i, i};
    states.check(advances, DType::bf16, true);
  }
}

// With a 16-bit output, prompts may take the chunked form. Each later step checks the states that the one before left.
void check_prompts(Trial& trial, const Sizes& sizes) {
  States states(trial, sizes);
  states.check({{70, -1, 0}, {3, -1, 1}, {32, -1, 2}}, DType::bf16);
  states.check({{1, 0, 0}, {33, 1, 1}, {97, 2, 3}}, DType::bf16);
  states.check({{1, 0, 0}, {1, 1, 1}, {2, 3, 3}}, DType::bf16);
  states.check({{1, 0, 0}, {1, 1, 1}, {2, 3, 3}}, DType::bf16, true);
}

}  // namespace

void spot_check_recurrence(Trial& trial, const SpotCheck& check) {
  States states(trial, {check.kv_heads, check.heads, check.head_size, check.head_size});
  states.check({{check.rows, -1, 0}, {13, -1, 1}}, check.weights.type);
  states.check({{1, 0, 0}, {1, 1, 2}}, check.weights.type, true);
}

void add_recurrence_checks(Checks& checks) {
  checks.push_back({"gated_delta/128", [](Trial& trial) { check_gated_delta(trial, {2, 6, 128, 128}); }});
  checks.push_back({"gated_delta/narrow", [](Trial& trial) { check_gated_delta(trial, {3, 3, 16, 24}); }});
  checks.push_back({"gated_delta/decoding", check_decoding});
  checks.push_back({"gated_delta/prompts/128", [](Trial& trial) { check_prompts(trial, {1, 3, 128, 128}); }});
  checks.push_back({"gated_delta/prompts/narrow", [](Trial& trial) { check_prompts(trial, {2, 4, 16, 40}); }});
}

}  // namespace windlass::conformance
