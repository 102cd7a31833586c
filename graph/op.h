// Every operation, with its attributes. The reference back end defines what each computes.
//
// Arithmetic ops read any float type, compute in f32 and round once, to the declared output type.
// `kFields` names an op's members for graph/attributes.h: a member without a name does not compile.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/weight.h"

namespace windlass {

template <class... Names>
constexpr std::array<std::string_view, sizeof...(Names)> field_names(Names... names) {
  return {names...};
}

enum class Activation : std::uint8_t { none, silu, gelu, gelu_tanh, quick_gelu, sigmoid, tanh };
enum class NormKind : std::uint8_t { rms, layer };
enum class Pairing : std::uint8_t { rotate_half, interleaved };
enum class CachePart : std::uint8_t { keys, values };
enum class Scoring : std::uint8_t { softmax, sigmoid };

// A row of the `sequences` input of paged attention. A step's tokens are grouped by sequence, in this order.
struct SequenceRow {
  std::int32_t first_token;  // its first row in this step
  std::int32_t tokens;       // its rows in this step
  std::int32_t past;         // tokens cached before this step
  std::int32_t first_page;   // where its pages begin in the `pages` input; negative if the first few are left out
};

// A row of the `states` input of a recurrence. A state is a list of pages, given by where it begins in `pages`.
struct StateRow {
  static constexpr std::int32_t kZeros = -1;

  std::int32_t first_token;
  std::int32_t tokens;
  std::int32_t source;       // the state before these tokens, or kZeros. Other rows may read it too
  std::int32_t destination;  // takes the state after them. It is the source itself, or shares no page with any
};

// A row of the `segments` input of segment attention. Segments tile the rows in order.
struct SegmentRow {
  std::int32_t first;
  std::int32_t count;
};

namespace op {

// Host data given to each run.
struct Input {
  static constexpr std::string_view kName = "Input";
  static constexpr auto kFields = field_names("name");
  std::string name;
};

// Device memory that outlives a run and is shared, by name, among a back end's programs. It starts as zeros.
struct State {
  static constexpr std::string_view kName = "State";
  static constexpr auto kFields = field_names("name");
  std::string name;
};

// A small weight used as an ordinary f32 value, such as a bias.
struct Parameter {
  static constexpr std::string_view kName = "Parameter";
  static constexpr auto kFields = field_names("weight");
  Weight weight;
};

// Literal values, held in the node's type.
struct Constant {
  static constexpr std::string_view kName = "Constant";
  static constexpr auto kFields = field_names("values");
  std::vector<float> values;
};

// Add and Multiply broadcast as NumPy does. They and Convert also read u8.
struct Add {
  static constexpr std::string_view kName = "Add";
  static constexpr auto kFields = field_names();
};

struct Multiply {
  static constexpr std::string_view kName = "Multiply";
  static constexpr auto kFields = field_names();
};

struct Negate {
  static constexpr std::string_view kName = "Negate";
  static constexpr auto kFields = field_names();
};

struct Activate {
  static constexpr std::string_view kName = "Activate";
  static constexpr auto kFields = field_names("function");
  Activation function = Activation::none;
};

// NaN stays NaN.
struct Clamp {
  static constexpr std::string_view kName = "Clamp";
  static constexpr auto kFields = field_names("low", "high");
  float low = std::numeric_limits<float>::lowest();
  float high = std::numeric_limits<float>::max();
};

struct Convert {
  static constexpr std::string_view kName = "Convert";
  static constexpr auto kFields = field_names();
};

// Moves no data: the memory plan gives it its input's bytes.
struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  static constexpr auto kFields = field_names();
};

// From Transpose to Concat, ops only move elements; graph/strided.h turns each into strided copies.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  static constexpr auto kFields = field_names("axes");
  std::vector<int> axes;
};

struct Broadcast {
  static constexpr std::string_view kName = "Broadcast";
  static constexpr auto kFields = field_names();
};

struct Slice {
  static constexpr std::string_view kName = "Slice";
  static constexpr auto kFields = field_names("axis", "start", "stop", "step");
  int axis = 0;
  std::int64_t start = 0;
  std::int64_t stop = 0;  // may lie past the end
  std::int64_t step = 1;
};

struct Split {
  static constexpr std::string_view kName = "Split";
  static constexpr auto kFields = field_names("axis", "parts");
  int axis = 0;
  int parts = 1;
};

struct VariadicSplit {
  static constexpr std::string_view kName = "VariadicSplit";
  static constexpr auto kFields = field_names("axis", "lengths");
  int axis = 0;
  std::vector<std::int64_t> lengths;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  static constexpr auto kFields = field_names("axis");
  int axis = 0;
};

// (x, i32 indices [n]): picks along `axis`.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  static constexpr auto kFields = field_names("axis");
  int axis = 0;
};

// (i32 ids [n], optional i32 last_tokens [slots]) -> [n, columns]. A negative id stands for last_tokens[-1 - id].
// A Linear of the same program may hold an equal weight: the two then share one packed copy.
struct Embed {
  static constexpr std::string_view kName = "Embed";
  static constexpr auto kFields = field_names("table", "scale");
  Weight table;
  float scale = 1;  // multiplies each row
};

// (x [n, w], state [embeddings, w], i32 rows [n]): x, but where rows[i] >= 0 that row of the state replaces x[i],
// or is added to it.
struct OverlayRows {
  static constexpr std::string_view kName = "OverlayRows";
  static constexpr auto kFields = field_names("add");
  bool add = false;
};

// (x [n, w], state [embeddings, w], i32 rows [n]) -> order: state[rows[i]] = x[i].
struct WriteRows {
  static constexpr std::string_view kName = "WriteRows";
  static constexpr auto kFields = field_names();
};

// (x, optional residual of x's shape): normalises the last axis, multiplies by `gain`, and adds `shift` and then the
// residual, where there is one. Only a Norm with a residual has a `scale`, which multiplies the sum.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  static constexpr auto kFields = field_names("kind", "epsilon", "gain", "shift", "scale");
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  Weight gain;
  Weight shift;
  float scale = 1;
};

// (i32 positions [axes, n], optional i32 is_long [n]) -> `amplitude` times the cos and the sin, each f32 [n, pairs], of
// float(positions[axis[j]][i]) * frequencies[j]. Where is_long[i] is not 0, `long_frequencies` serve instead.
struct RopeTables {
  static constexpr std::string_view kName = "RopeTables";
  static constexpr auto kFields = field_names("frequencies", "axis", "amplitude", "long_frequencies");
  std::vector<float> frequencies;
  std::vector<int> axis;
  float amplitude = 1;
  std::vector<float> long_frequencies{};
};

// Fused. (x [..., head size], cos, sin [..., table_width]): turns the first `rotated_width` channels and copies the
// rest. Tables hold one value a pair or one a channel, and broadcast over x's leading axes (graph/rope_layout.h).
struct Rope {
  static constexpr std::string_view kName = "Rope";
  static constexpr auto kFields = field_names("pairing", "rotated_width", "table_width");
  Pairing pairing = Pairing::rotate_half;
  std::int64_t rotated_width = 0;
  std::int64_t table_width = 0;
};

// (x [tokens, kv heads * head size] in any such shape, i32 slots [tokens]) -> order.
// A slot is page * page size + offset.
struct CacheWrite {
  static constexpr std::string_view kName = "CacheWrite";
  static constexpr auto kFields = field_names("layer", "part");
  int layer = 0;
  CachePart part = CachePart::keys;
};

// The scores of a sequence's i-th token are multiplied by 1 + gain * ln(1 + floor(i / period)).
struct ScoreGrowth {
  static constexpr auto kFields = field_names("gain", "period");
  float gain = 0;
  int period = 1;
};

// (q [tokens, heads, head size], keys written, values written, i32 sequences [sequences, 4], i32 pages [pages],
// optional i32 key_ends [tokens], optional gate [tokens, heads * head size]) -> [tokens, heads, head size], times the
// gate's sigmoid. Every key and value is read from the cache. q is rounded to `precision`. Slots past a sequence's end
// may hold NaN.
//
// A sequence's i-th token sees the keys from i + 1 - `window` on, and before i + 1 or its key end. Key ends never fall
// within a sequence, and lie from i + 1 to its length. Pages wholly behind the window of a sequence's first row are not
// in `pages`, and their entries must not be read.
struct PagedAttention {
  static constexpr std::string_view kName = "PagedAttention";
  static constexpr auto kFields =
      field_names("cache_group", "layer", "kv_heads", "scale", "precision", "window", "sinks", "growth");
  enum Operand : std::uint8_t { kQ, kKeysWritten, kValuesWritten, kSequences, kPages, kKeyEnds, kGate };

  int cache_group = 0;
  int layer = 0;
  int kv_heads = 1;
  float scale = 1;
  DType precision = DType::f32;
  int window = 0;  // 0 for none
  Weight sinks{};  // for each head, an unscaled score that joins the softmax and has no value
  std::optional<ScoreGrowth> growth{};
};

// Gated DeltaNet, between its projections. (qkv [n, channels], z [n, value heads * value size], b and a [n, value
// heads], i32 states [sequences, 4], i32 pages [pages]) -> z's shape. All in f32, token by token:
//   1. qkv, which is all q, then all k, then all v, is convolved causally with `taps`, and takes SiLU;
//   2. each head of q and k is divided by sqrt(sum of squares + kEpsilon), and q also by sqrt(key size);
//   3. for each value head h, with key head h / (value heads / key heads): beta = sigmoid(b), and
//      alpha = exp(-exp(log_decay) * softplus(a + step_bias));
//   4. its matrix S [key size, value size] becomes alpha S, then gains beta k (v - S'k)', and gives o = S'q;
//   5. the result is norm(o) * SiLU(z).
// A state has a page for each head's S, then as many as hold the convolution's last inputs: `state_pages` in all, from
// CacheLayer::first_state_page on. The order within them is the back end's.
struct GatedDelta {
  static constexpr std::string_view kName = "GatedDelta";
  static constexpr auto kFields =
      field_names("layer", "key_heads", "key_size", "taps", "log_decay", "step_bias", "norm");
  enum Operand : std::uint8_t { kQkv, kZ, kB, kA, kStates, kPages };
  static constexpr float kEpsilon = 1e-6F;

  int layer = 0;
  int key_heads = 1;
  int key_size = 0;
  Weight taps;       // [channels, taps]; the last is the token's own
  Weight log_decay;  // for each value head
  Weight step_bias;  // likewise
  Norm norm;         // an RMS norm, as wide as a value head

  std::int64_t value_heads() const { return log_decay.rows(); }
  std::int64_t value_size() const { return norm.gain.rows(); }
  std::int64_t page_floats() const { return key_size * value_size(); }
  std::int64_t state_pages() const {
    return value_heads() + ceil_div(taps.rows() * (taps.columns() - 1), page_floats());
  }
};

// (q, k, v [n, heads, head size], i32 segments [m, 2]) -> [n, heads, head size]. Each row attends to its whole
// segment. q, k and v are rounded to `precision`.
struct SegmentAttention {
  static constexpr std::string_view kName = "SegmentAttention";
  static constexpr auto kFields = field_names("scale", "precision");
  float scale = 1;
  DType precision = DType::f32;
};

// A run of a Linear's columns, which is one dense output [n, width]; or, if cached, an order edge.
struct Section {
  static constexpr auto kFields = field_names("width", "rotated", "cache", "head_norm");
  std::int64_t width = 0;
  bool rotated = false;
  std::optional<CacheWrite> cache{};
  std::optional<Norm> head_norm{};  // an RMS norm, as wide as one head
};

// x [n, columns] times the transpose of `weight`. In order:
//   1. prologue: `norm`, then division by `scale`, then rounding to `precision`;
//   2. the product, accumulated in f32, plus bias / `scale`;
//   3. if `precision` is f16, rounding to it, overflow included; then multiplication by `scale`;
//   4. `activation`; if `gated`, only on the first half of the columns, which then multiplies the second half. With a
//      `gate_limit`, the first half is capped at it beforehand, and the second is clamped to within it and gains 1;
//   5. on each head, the section's `head_norm`; then, if it is rotated, `rope`, with f32 tables [n, rotated_width / 2];
//   6. multiplication by the factor, f32 [n or 1, width or 1], then the residual, where those inputs are present.
// Every back end runs 2 and 3 with `scale` and `bias`; it may decline the rest. A Linear with an activation, a factor
// or a residual has one section, with no head norm, and neither rotated nor cached.
struct Linear {
  static constexpr std::string_view kName = "Linear";
  static constexpr auto kFields = field_names("weight", "precision", "norm", "scale", "bias", "activation", "gated",
                                              "rope", "head_size", "sections", "gate_limit");
  // Positions among the node's inputs. There are always six; unused ones are absent.
  enum Operand : std::uint8_t { kX, kResidual, kCos, kSin, kSlots, kFactor, kOperands };

  Weight weight;
  DType precision = DType::f32;
  std::optional<Norm> norm{};
  float scale = 1;
  Weight bias{};
  Activation activation = Activation::none;
  bool gated = false;
  std::optional<Rope> rope{};
  std::int64_t head_size = 0;  // set with `rope` or a head norm
  std::vector<Section> sections{};
  float gate_limit = 0;  // 0 for none
};

// (f32 logits [n, experts]) -> i32 choices [n, top_k], f32 weights [n, top_k]. The best comes first, and ties go to
// the lower index. With no `bias` the choice is by the logits themselves, and otherwise by score + bias. A weight is
// the score, divided by the sum of the chosen scores if `normalise`, times `scale` and the expert's own scale.
// Choices are distinct and in range whatever the logits hold, NaN included.
//
// With a second operand, f32 [n, 1], each row has one more choice: `experts`, whose weight is that operand's sigmoid.
struct Route {
  static constexpr std::string_view kName = "Route";
  static constexpr auto kFields = field_names("top_k", "scoring", "bias", "normalise", "scale", "expert_scales");
  int top_k = 1;
  Scoring scoring = Scoring::softmax;
  Weight bias{};
  bool normalise = false;
  float scale = 1;
  Weight expert_scales{};
};

// (x [n, columns] or [top_k * n, columns], i32 choices [n, top_k]) -> [top_k * n, width]. Row top_k * i + j is
// `product` of x's row (i, or that same row) with the weights of expert choices[i][j].
//
// product.weight is [experts * width, columns]. If gated it has twice the rows: every expert's gate, and then every
// expert's partner. `product` may have a norm, a scale, a bias for each row of the weight, an activation and a gate.
// It has one plain section, of `width`.
struct ExpertLinear {
  static constexpr std::string_view kName = "ExpertLinear";
  static constexpr auto kFields = field_names("experts", "product");
  enum Operand : std::uint8_t { kX, kChoices };

  int experts = 1;
  Linear product;

  std::int64_t width() const { return product.sections.front().width; }
};

// (y [top_k * n, w], f32 weights [n, top_k], optional residual [n, w]) -> [n, w]: y rounded to `precision`, weighted
// and summed in the order of the choices, in f32; then the residual.
struct ExpertSum {
  static constexpr std::string_view kName = "ExpertSum";
  static constexpr auto kFields = field_names("precision");
  enum Operand : std::uint8_t { kY, kWeights, kResidual };

  DType precision = DType::f32;
};

// (i32 history state [slots, vocabulary], i32 slot [1], i32 entries [entries, 2]) -> order.
// Clears the slot's row, then writes each HistoryEntry (graph/sampling.h). Tokens are distinct.
struct SetHistory {
  static constexpr std::string_view kName = "SetHistory";
  static constexpr auto kFields = field_names();
};

// Draws one token a row; graph/sampling.h has the records and the rules. Ids from `usable_tokens` on are padding.
struct Sample {
  static constexpr std::string_view kName = "Sample";
  static constexpr auto kFields = field_names("usable_tokens");
  enum Operand : std::uint8_t {
    kLogits,      // f32 [rows, vocabulary]; may be overwritten
    kRows,        // i32 [rows, words of SampleRow]
    kBiases,      // i32 [entries, words of TokenBias]
    kMasks,       // i32 [masks, ceil(vocabulary / 32)]; bit t % 32 of word t / 32 allows token t
    kHistory,     // i32 state [slots, vocabulary]
    kLastTokens,  // i32 state [slots]
  };
  std::int64_t usable_tokens = 0;
};

}  // namespace op

using Op =
    std::variant<op::Input, op::State, op::Parameter, op::Constant, op::Add, op::Multiply, op::Negate, op::Activate,
                 op::Convert, op::Reshape, op::Transpose, op::Broadcast, op::Slice, op::Split, op::VariadicSplit,
                 op::Concat, op::Gather, op::Embed, op::OverlayRows, op::WriteRows, op::Norm, op::RopeTables, op::Rope,
                 op::CacheWrite, op::PagedAttention, op::SegmentAttention, op::Linear, op::Route, op::ExpertLinear,
                 op::ExpertSum, op::SetHistory, op::Sample, op::Clamp, op::GatedDelta>;

std::string_view name_of(const Op& operation);

}  // namespace windlass
