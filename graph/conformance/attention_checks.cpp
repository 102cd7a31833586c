#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/conformance/trial.h"

namespace windlass::conformance {
namespace {

struct Heads {
  int query;
  int kv;
  int size;

  float scale() const { return 1 / std::sqrt(static_cast<float>(size)); }
};

// What a layer adds to causal attention.
struct Variant {
  int window = 0;
  bool sinks = false;
  bool images = false;  // the middle half of a chunk sees itself both ways
  std::optional<op::ScoreGrowth> growth{};
  bool gated = false;
  bool fp8_cache = false;
};

// Sequences that grow over shuffled pages, each of which first held NaN.
class PagedSequences {
 public:
  PagedSequences(Trial& trial, Heads heads, DType type, const std::vector<int>& final_lengths,
                 const Variant& variant = {})
      : trial_(trial),
        heads_(heads),
        variant_(variant),
        type_(type),
        precision_(precision_on(trial.tested(), type)),
        page_size_(trial.tested().device().page_size),
        lengths_(final_lengths.size()) {
    for (const int length : final_lengths) {
      first_pages_.push_back(static_cast<int>(pages_.size()));
      pages_.resize(pages_.size() + ceil_div(length, page_size_));
    }
    if (variant.window > 0) pages_.emplace_back();  // stays NaN, and stands for those behind the window
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, trial.random());
    trial.allocate_cache(CacheShape{kLayer + 1, heads.kv, heads.size, variant.fp8_cache ? DType::fp8 : type},
                         std::ssize(pages_));

    std::vector<std::int32_t> slots(pages_.size() * page_size_);
    std::iota(slots.begin(), slots.end(), 0);
    const Dim tokens = trial.size(Symbol::tokens, std::ssize(slots));
    const Value poison = broadcast(scalar(std::numeric_limits<float>::quiet_NaN()), {tokens, heads.kv, heads.size});
    trial.check(write(poison, poison, trial.integers({tokens}, slots)));
  }

  // Caches tokens without attending, which is what the reference is slow at.
  void fill(const std::vector<int>& counts) {
    const Step step = grow(counts);
    trial_.check(write(random_heads(heads_.kv), random_heads(heads_.kv), step.slots));
  }

  void check_step(const std::vector<int>& counts) {
    const Step step = grow(counts);
    const std::vector<Value> written = write(random_heads(heads_.kv), random_heads(heads_.kv), step.slots);
    trial_.check({attend(random_heads(heads_.query), written[0], written[1], step)}, type_);
  }

  // The layer as the passes leave it.
  void check_fused_step(const std::vector<int>& counts, const op::Rope& rope, bool head_norms = false) {
    const Value seen = flatten(fused_step(counts, rope, head_norms), 1);
    trial_.check({linear(seen, trial_.matrix(kHidden, seen.type().width(), type_), precision_)}, type_);
  }

  // The same, up to the output's projection.
  Value fused_step(const std::vector<int>& counts, const op::Rope& rope, bool head_norms = false) {
    const Step step = grow(counts);
    const std::int64_t q_width = heads_.query * heads_.size;
    const std::int64_t kv_width = heads_.kv * heads_.size;
    op::Linear qkv{.weight = trial_.matrix(q_width + 2 * kv_width, kHidden, type_),
                   .precision = precision_,
                   .norm = trial_.norm(NormKind::rms, kHidden, type_),
                   .bias = trial_.vector(q_width + 2 * kv_width, type_),
                   .rope = rope,
                   .head_size = heads_.size,
                   .sections = {{q_width, true}, {kv_width, true, kKeys}, {kv_width, false, kValues}}};
    for (op::Section& section : std::span(qkv.sections).first(head_norms ? 2 : 0)) {
      section.head_norm = trial_.norm(NormKind::rms, heads_.size, type_);
    }
    const auto table = [&] { return trial_.floats({Symbol::tokens, rope.table_width}, DType::f32, 0.5F); };
    const Value x = trial_.floats({Symbol::tokens, kHidden});
    const auto parts =
        fused_linear(qkv, {.x = x, .angles = Angles{table(), table()}, .slots = step.slots}, {precision_});
    return with_type(attend(split_heads(parts[0], heads_.size), parts[1], parts[2], step), precision_);
  }

 private:
  static constexpr int kLayer = 1;
  static constexpr std::int64_t kHidden = 128;
  static constexpr op::CacheWrite kKeys{kLayer, CachePart::keys};
  static constexpr op::CacheWrite kValues{kLayer, CachePart::values};

  struct Step {
    Value slots;
    Value sequences;
    Value pages;
    Value key_ends;
  };

  Step grow(const std::vector<int>& counts) {
    std::vector<std::int32_t> slots;
    std::vector<std::int32_t> key_ends;
    std::vector<SequenceRow> rows;
    for (std::size_t s = 0; s < counts.size(); ++s) {
      const int past = lengths_[s];
      if (counts[s] > 0) rows.push_back({static_cast<int>(slots.size()), counts[s], past, first_pages_[s]});
      if (variant_.window > 0) {
        std::fill_n(pages_.begin() + first_pages_[s], (past + 1 - variant_.window) / page_size_, pages_.back());
      }
      for (int i = 0; i < counts[s]; ++i, ++lengths_[s]) {
        slots.push_back(pages_.at(first_pages_[s] + lengths_[s] / page_size_) * page_size_ + lengths_[s] % page_size_);
        key_ends.push_back(past + std::max(i + 1, i < counts[s] / 4 ? 0 : 3 * counts[s] / 4));
      }
    }
    return {trial_.integers({trial_.size(Symbol::tokens, std::ssize(slots))}, slots),
            trial_.integers({trial_.size(Symbol::sequences, std::ssize(rows)), 4}, rows),
            trial_.integers({trial_.size(Symbol::pages, std::ssize(pages_))}, pages_),
            variant_.images ? trial_.integers({Symbol::tokens}, key_ends) : Value{}};
  }

  Value random_heads(int count) { return trial_.floats({Symbol::tokens, count, heads_.size}); }

  static std::vector<Value> write(const Value& keys, const Value& values, const Value& slots) {
    return {cache_write(kKeys, keys, slots), cache_write(kValues, values, slots)};
  }

  Value attend(const Value& q, const Value& keys, const Value& values, const Step& step) const {
    return paged_attention({.layer = kLayer,
                            .kv_heads = heads_.kv,
                            .scale = heads_.scale(),
                            .precision = precision_,
                            .window = variant_.window,
                            .sinks = variant_.sinks ? trial_.vector(heads_.query, DType::f32, 3) : Weight{},
                            .growth = variant_.growth},
                           q, keys, values, step.sequences, step.pages, step.key_ends,
                           variant_.gated ? trial_.floats(flatten(q, 1).shape(), DType::f32, 2) : Value{});
  }

  Trial& trial_;
  Heads heads_;
  Variant variant_;
  DType type_;
  DType precision_;
  int page_size_;
  std::vector<int> lengths_;
  std::vector<int> first_pages_;
  std::vector<std::int32_t> pages_;
};

void check_mixed_steps(Trial& trial, Heads heads, DType type) {
  PagedSequences sequences(trial, heads, type, {160, 80, 8, 40});
  sequences.check_step({150, 31, 1, 0});
  sequences.check_step({1, 37, 1, 3});
  sequences.check_step({1, 1, 1, 1});
  sequences.check_step({0, 1, 0, 0});
}

void check_variant(Trial& trial, Heads heads, const Variant& variant, DType type) {
  PagedSequences sequences(trial, heads, type, {160, 1400, 8, 40}, variant);
  sequences.fill({0, 1300, 0, 0});
  sequences.check_step({150, 0, 1, 0});
  sequences.check_step({1, 37, 1, 3});
  sequences.check_step({1, 1, 1, 1});
  sequences.check_step({0, 1, 0, 0});
}

void check_long_context(Trial& trial, DType type) {
  PagedSequences sequences(trial, {7, 1, 128}, type, {2200, 700, 4});
  sequences.fill({2100, 640, 0});
  sequences.check_step({1, 0, 0});
  sequences.check_step({1, 1, 1});
  sequences.check_step({19, 1, 2});
}

// More tiles than a large GPU has units, so that a work-group takes several in turn.
void check_many_sequences(Trial& trial, DType type) {
  constexpr int kSequences = 72;
  PagedSequences sequences(trial, {28, 4, 64}, type, std::vector(kSequences, 144));
  std::vector<int> pasts(kSequences);
  for (int i = 0; i < kSequences; i += 5) pasts[i] = 2 * i / 7 + 115;
  sequences.fill(pasts);
  sequences.check_step(std::vector(kSequences, 5));
  sequences.check_step(std::vector(kSequences, 1));
}

void check_fused_layer(Trial& trial, Heads heads, const op::Rope& rope, DType type) {
  PagedSequences sequences(trial, heads, type, {140, 30, 8});
  for (const std::vector<int>& counts : {std::vector{130, 9, 0}, {1, 13, 1}, {1, 1, 1}, {1, 0, 0}}) {
    sequences.check_fused_step(counts, rope);
  }
}

// A key or value may round to either of two numbers, which matters little among many others.
void check_fused_into_fp8(Trial& trial, DType type) {
  PagedSequences sequences(trial, {4, 2, 128}, type, {440, 330}, {.fp8_cache = true});
  sequences.fill({300, 300});
  for (const std::vector<int>& counts : {std::vector{130, 9}, {1, 13}, {1, 1}}) {
    sequences.check_fused_step(counts, {Pairing::rotate_half, 128, 64});
  }
}

void check_layer_with_head_norms(Trial& trial, Heads heads, const op::Rope& rope, DType type) {
  PagedSequences sequences(trial, heads, type, {150, 130, 140, 130});
  for (const std::vector<int>& counts :
       {std::vector{90, 70, 80, 61}, {30, 30, 30, 39}, {16, 16, 16, 16}, {5, 9, 9, 10}, {2, 2, 2, 2}, {1, 0, 0, 0}}) {
    sequences.check_fused_step(counts, rope, true);
  }
}

void check_segments(Trial& trial, Heads heads, DType type) {
  const DType precision = precision_on(trial.tested(), type);
  const Shape shape{Dim(trial.size(Symbol::cells, 107).symbol, 4), heads.query, heads.size};
  const Value windows = trial.integers({trial.size(Symbol::windows, 5), 2},
                                       std::vector<SegmentRow>{{0, 64}, {64, 4}, {68, 48}, {116, 64}, {180, 248}});
  const Value frames = trial.integers({trial.size(Symbol::frames, 1), 2}, std::vector<SegmentRow>{{0, 428}});
  const Value k = trial.floats(shape, precision);
  const Value v = trial.floats(shape, precision);
  const op::SegmentAttention attributes{heads.scale(), precision};
  const Value within_windows = segment_attention(attributes, trial.floats(shape), k, v, windows);
  const Value within_frames = segment_attention(attributes, trial.floats(shape, precision), k, v, frames);
  trial.check({within_windows, with_type(within_frames, precision)}, precision);
}

}  // namespace

void spot_check_attention(Trial& trial, const SpotCheck& check) {
  constexpr int kPast = 300;
  const Variant variant{.window = check.has_window ? 200 : 0,
                        .sinks = check.has_sinks,
                        .gated = check.has_gate,
                        .fp8_cache = check.has_fp8_cache};
  PagedSequences sequences(trial, {check.heads, check.kv_heads, check.head_size}, check.weights.type,
                           {kPast + 1, check.rows}, variant);
  sequences.fill({kPast, 0});
  const op::Rope rope{Pairing::rotate_half, check.head_size, check.head_size / 2};
  // Keys that a product makes may round to either of two fp8 numbers, which are far apart.
  if (check.has_fp8_cache || check.head_size % 16 != 0) {
    sequences.check_step({1, check.rows});
  } else if (check.rows == 1) {
    sequences.check_fused_step({1, check.rows}, rope);
  } else {
    // The projection would add a large kernel to those that this check builds one after another.
    trial.check({sequences.fused_step({1, check.rows}, rope)}, check.weights.type);
  }
}

void spot_check_segments(Trial& trial, const SpotCheck& check) {
  check_segments(trial, {std::min(check.heads, 2), std::min(check.heads, 2), check.head_size}, check.weights.type);
}

void add_attention_checks(Checks& checks) {
  for (const DType type : kFloatTypes) {
    const auto add = [&](const std::string& name, auto body, auto... arguments) {
      checks.push_back({named("attention/" + name, type), [=](Trial& trial) { body(trial, arguments..., type); }});
    };
    add("paged/64", check_mixed_steps, Heads{9, 3, 64});
    add("paged/80", check_mixed_steps, Heads{2, 2, 80});
    add("paged/128", check_mixed_steps, Heads{16, 1, 128});
    add("long_context", check_long_context);
    add("fused/64", check_fused_layer, Heads{6, 2, 64}, op::Rope{Pairing::rotate_half, 64, 32});
    add("fused/128", check_fused_layer, Heads{4, 2, 128}, op::Rope{Pairing::rotate_half, 128, 64});
    add("fused/partial", check_fused_layer, Heads{2, 1, 128}, op::Rope{Pairing::interleaved, 64, 32});
    add("head_norm/128", check_layer_with_head_norms, Heads{4, 2, 128}, op::Rope{Pairing::rotate_half, 128, 64});
    add("segments/64", check_segments, Heads{2, 2, 64});
    add("segments/80", check_segments, Heads{2, 2, 80});
    add("window/sinks", check_variant, Heads{8, 2, 64}, Variant{.window = 45, .sinks = true});
    if (type != DType::f32) add("fp8_cache/128", check_variant, Heads{4, 2, 128}, Variant{.fp8_cache = true});
    if (type != DType::bf16) continue;
    add("fp8_cache/80", check_variant, Heads{2, 1, 80}, Variant{.window = 45, .fp8_cache = true});
    add("fp8_cache/512", check_variant, Heads{2, 1, 512}, Variant{.fp8_cache = true});
    add("fp8_cache/fused", check_fused_into_fp8);
    add("sinks", check_variant, Heads{8, 2, 64}, Variant{.sinks = true});
    add("window/images/256", check_variant, Heads{2, 1, 256}, Variant{.window = 1024, .images = true});
    add("paged/512", check_variant, Heads{2, 1, 512}, Variant{});
    add("gate/256", check_variant, Heads{2, 1, 256}, Variant{.gated = true});
    add("growth", check_variant, Heads{2, 1, 128}, Variant{.growth = op::ScoreGrowth{0.3F, 50}});
    add("many_sequences", check_many_sequences);
    add("head_norm/64", check_layer_with_head_norms, Heads{3, 1, 64}, op::Rope{Pairing::rotate_half, 32, 16});
    add("head_norm/256", check_layer_with_head_norms, Heads{2, 1, 256}, op::Rope{Pairing::interleaved, 64, 32});
    add("paged/20", check_mixed_steps, Heads{3, 1, 20});
    add("segments/32", check_segments, Heads{3, 3, 32});
    add("segments/72", check_segments, Heads{2, 2, 72});
  }
}

}  // namespace windlass::conformance
