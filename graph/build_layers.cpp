// The ops that hold weights, touch state or attend.
#include <algorithm>

#include "graph/build.h"
#include "graph/node_builder.h"
#include "graph/sampling.h"

namespace windlass {
namespace {

const TensorType kOrder{DType::order, {}};

bool is_list(const Value& x) { return x && x.dtype() == DType::i32 && x.type().rank() == 1; }

bool is_records(const Value& x, std::int64_t words) {
  return x && x.dtype() == DType::i32 && x.type().rank() == 2 && x.shape().back() == Dim{words};
}

bool is_vector(const Weight& weight, std::int64_t length) { return weight.rows() == length && weight.columns() == 1; }

TensorType one_index_a_row(const Value& x) { return {DType::i32, {x.shape().front()}}; }

void check_rows(const NodeBuilder& node, const Value& x, const Value& table, const Value& rows) {
  node.require(is_floats(x, 2) && is_floats(table, 2) && table.node->as<op::State>() != nullptr &&
                   x.shape().back() == table.shape().back(),
               "a matrix, and a state as wide");
  node.require_type(rows, one_index_a_row(x), "rows");
}

void check_rope(const NodeBuilder& node, const op::Rope& rope, std::int64_t head_size) {
  node.require(rope.rotated_width > 0 && rope.rotated_width % 2 == 0 && rope.rotated_width <= head_size,
               "an even rotated width within the head");
  node.require(rope.table_width == rope.rotated_width || 2 * rope.table_width == rope.rotated_width,
               "a table value for each pair or each channel");
}

void check_sections(const NodeBuilder& node, const op::Linear& linear, const LinearOperands& operands) {
  const Dim rows = operands.x.shape().front();
  std::int64_t width = 0;
  bool rotated = false;
  bool cached = false;
  for (const op::Section& section : linear.sections) {
    width += section.width;
    rotated |= section.rotated;
    cached |= section.cache.has_value();
    if (!section.rotated && !section.head_norm) continue;
    node.require(linear.head_size > 0 && section.width % linear.head_size == 0, "whole heads");
    if (!section.head_norm) continue;
    node.require(section.head_norm->kind == NormKind::rms && !section.head_norm->shift, "an RMS norm on heads");
    node.require_width(*section.head_norm, linear.head_size);
  }
  node.require(width * (linear.gated ? 2 : 1) == linear.weight.rows(), "sections that cover " + linear.weight.name());
  node.require(rotated == linear.rope.has_value(), "rope exactly where a section is rotated");
  if (rotated) {
    check_rope(node, *linear.rope, linear.head_size);
    node.require(2 * linear.rope->table_width == linear.rope->rotated_width, "a table value for each pair");
    for (const Value& table : {operands.angles.cos, operands.angles.sin}) {
      node.require_type(table, {DType::f32, {rows, linear.rope->table_width}}, "tables");
    }
  }
  if (cached) node.require_type(operands.slots, one_index_a_row(operands.x), "slots");
  if (operands.residual || operands.factor || linear.gated || linear.activation != Activation::none) {
    node.require(linear.sections.size() == 1 && !rotated && !cached && !linear.sections.front().head_norm,
                 "one plain section");
  }
  node.require_residual(operands.residual, {rows, width});
  if (const Value& factor = operands.factor) {
    node.require(is_floats(factor, 2) && factor.dtype() == DType::f32 && broadcasts_to(factor.shape(), {rows, width}),
                 "an f32 factor that broadcasts to the output");
  }
}

}  // namespace

Value embed(Weight table, const Value& ids, const Value& last_tokens, float scale) {
  const std::int64_t columns = table.columns();
  NodeBuilder node(op::Embed{std::move(table), scale}, {ids, last_tokens});
  node.require(is_list(ids) && (!last_tokens || is_list(last_tokens)), "lists of i32");
  return node.value({DType::f32, {ids.shape().front(), columns}});
}

Value rms_norm(const Value& x, Weight gain, float epsilon) {
  return fused_norm({NormKind::rms, epsilon, std::move(gain), {}}, x, {});
}

Value layer_norm(const Value& x, Weight gain, Weight shift, float epsilon) {
  return fused_norm({NormKind::layer, epsilon, std::move(gain), std::move(shift)}, x, {});
}

Value fused_norm(op::Norm attributes, const Value& x, const Value& residual) {
  NodeBuilder node(std::move(attributes), {x, residual});
  node.require(is_float(x.dtype()), "floats");
  node.require_width(node.attributes<op::Norm>(), x.type().width());
  node.require_residual(residual, x.shape());
  node.require(residual || node.attributes<op::Norm>().scale == 1, "a residual with a scale");
  return node.value({DType::f32, x.shape()});
}

Value paged_attention(op::PagedAttention attributes, const Value& q, const Value& keys_written,
                      const Value& values_written, const Value& sequences, const Value& pages, const Value& key_ends,
                      const Value& gate) {
  NodeBuilder node(attributes, {q, keys_written, values_written, sequences, pages, key_ends, gate});
  node.require(is_floats(q, 3) && attributes.kv_heads > 0 && q.type().size(1) % attributes.kv_heads == 0,
               "query heads in equal groups for " + std::to_string(attributes.kv_heads) + " KV heads");
  node.require_type(keys_written, kOrder, "the keys' write");
  node.require_type(values_written, kOrder, "the values' write");
  node.require(is_records(sequences, kWordsOf<SequenceRow>) && is_list(pages), "sequence rows and a page list");
  node.require(attributes.window >= 0 && (!attributes.growth || attributes.growth->period > 0), "positive lengths");
  node.require(!attributes.sinks || is_vector(attributes.sinks, q.type().size(1)), "a sink for each head");
  if (key_ends) node.require_type(key_ends, one_index_a_row(q), "key ends");
  node.require(!gate || (is_float(gate.dtype()) && gate.shape() == flatten(q, 1).shape()), "a gate for each channel");
  return node.value({DType::f32, q.shape()});
}

Value gated_delta(op::GatedDelta attributes, std::vector<Value> operands) {
  using enum op::GatedDelta::Operand;
  NodeBuilder node(std::move(attributes), operands);
  const auto& delta = node.attributes<op::GatedDelta>();
  const std::int64_t heads = delta.value_heads();
  const std::int64_t values = heads * delta.value_size();
  node.require(delta.key_heads > 0 && heads % delta.key_heads == 0 && is_vector(delta.step_bias, heads),
               "value heads in equal groups, each with a decay and a bias");
  node.require(delta.norm.kind == NormKind::rms && !delta.norm.shift, "an RMS norm");
  node.require(delta.taps.rows() == std::int64_t{2} * delta.key_heads * delta.key_size + values,
               "taps for each channel of q, k and v");
  node.require(
      operands.size() == kPages + 1 && is_records(operands[kStates], kWordsOf<StateRow>) && is_list(operands[kPages]),
      "four projections, state rows and a page list");
  const Dim rows = operands[kQkv].shape().front();
  for (const auto& [operand, width] : {std::pair{kQkv, delta.taps.rows()}, {kZ, values}, {kB, heads}, {kA, heads}}) {
    node.require_type(operands[operand], {DType::f32, {rows, width}}, "a projection");
  }
  return node.value({DType::f32, {rows, values}});
}

Value segment_attention(op::SegmentAttention attributes, const Value& q, const Value& k, const Value& v,
                        const Value& segments) {
  NodeBuilder node(attributes, {q, k, v, segments});
  for (const Value& x : {q, k, v}) node.require(is_floats(x, 3) && x.shape() == q.shape(), "q, k and v of one shape");
  node.require(is_records(segments, kWordsOf<SegmentRow>), "segment rows");
  return node.value({DType::f32, q.shape()});
}

Value linear(const Value& x, Weight weight, DType precision, DType type) {
  return fused_linear({.weight = std::move(weight), .precision = precision}, {x}, {type}).front();
}

std::vector<Value> fused_linear(op::Linear attributes, const LinearOperands& operands, std::vector<DType> types) {
  if (attributes.sections.empty()) attributes.sections = {{attributes.weight.rows() / (attributes.gated ? 2 : 1)}};
  const Value& x = operands.x;
  NodeBuilder node(std::move(attributes),
                   {x, operands.residual, operands.angles.cos, operands.angles.sin, operands.slots, operands.factor});
  const auto& linear = node.attributes<op::Linear>();
  node.require(is_floats(x, 2) && x.shape().back() == Dim{linear.weight.columns()},
               "a matrix with the " + std::to_string(linear.weight.columns()) + " columns of " + linear.weight.name());
  node.require_epilogue(linear);
  if (linear.norm) node.require_width(*linear.norm, x.type().width());
  check_sections(node, linear, operands);

  types.resize(linear.sections.size(), DType::f32);
  std::vector<TensorType> outputs;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const op::Section& section = linear.sections[i];
    outputs.push_back(section.cache ? kOrder : TensorType{types[i], {x.shape().front(), section.width}});
  }
  return node.values(std::move(outputs));
}

Value overlay_rows(const Value& x, const Value& table, const Value& rows, bool add) {
  NodeBuilder node(op::OverlayRows{add}, {x, table, rows});
  check_rows(node, x, table, rows);
  return node.value(x.type());
}

Value write_rows(const Value& x, const Value& table, const Value& rows) {
  NodeBuilder node(op::WriteRows{}, {x, table, rows});
  check_rows(node, x, table, rows);
  return node.value(kOrder);
}

Value cache_write(op::CacheWrite attributes, const Value& x, const Value& slots) {
  NodeBuilder node(attributes, {x, slots});
  node.require(is_float(x.dtype()) && x.type().rank() >= 2, "a row of floats for each token");
  node.require_type(slots, one_index_a_row(x), "slots");
  return node.value(kOrder);
}

Angles rope_tables(op::RopeTables attributes, const Value& positions, const Value& is_long) {
  NodeBuilder node(std::move(attributes), {positions, is_long});
  const auto& [frequencies, axes, amplitude, long_frequencies] = node.attributes<op::RopeTables>();
  node.require(positions.dtype() == DType::i32 && positions.type().rank() == 2, "i32 positions as [axes, tokens]");
  const auto exists = [&](int axis) { return axis >= 0 && axis < positions.type().size(0); };
  node.require(axes.size() == frequencies.size() && std::ranges::all_of(axes, exists), "a position axis for each pair");
  node.require(long_frequencies.size() == (is_long ? frequencies.size() : 0), "long frequencies exactly with is_long");
  if (is_long) node.require_type(is_long, {DType::i32, {positions.shape().back()}}, "is_long");
  const TensorType table{DType::f32, {positions.shape().back(), std::ssize(frequencies)}};
  const auto tables = node.values({table, table});
  return {tables[0], tables[1]};
}

Value rope(const Value& x, const Angles& angles) {
  const std::int64_t head_size = x.type().width();
  if (const std::int64_t rotated = 2 * angles.cos.type().width(); rotated < head_size) {
    return concat({rope(slice(x, -1, 0, rotated), angles), slice(x, -1, rotated, head_size)}, -1);
  }
  const auto widen = [](const Value& table) { return unsqueeze(concat({table, table}, -1), 1); };
  const auto halves = split(x, -1, 2);
  return x * widen(angles.cos) + concat({-halves[1], halves[0]}, -1) * widen(angles.sin);
}

Value fused_rope(op::Rope attributes, const Value& x, const Value& cos, const Value& sin, std::optional<DType> type) {
  NodeBuilder node(attributes, {x, cos, sin});
  check_rope(node, attributes, x.type().width());
  Shape covered = x.shape();
  covered.back() = attributes.table_width;
  node.require(is_float(x.dtype()) && is_float(cos.dtype()) && cos.type() == sin.type() &&
                   cos.type().width() == attributes.table_width && broadcasts_to(cos.shape(), covered),
               "two tables that broadcast to " + to_string(covered));
  return node.value({type.value_or(x.dtype()), x.shape()});
}

Value set_history(const Value& history, const Value& slot, const Value& entries) {
  NodeBuilder node(op::SetHistory{}, {history, slot, entries});
  node.require(
      history.dtype() == DType::i32 && history.type().rank() == 2 && is_records(entries, kWordsOf<HistoryEntry>),
      "a history and its entries");
  node.require_type(slot, {DType::i32, {1}}, "the slot");
  return node.value(kOrder);
}

Value sample(op::Sample attributes, std::vector<Value> operands) {
  using enum op::Sample::Operand;
  NodeBuilder node(attributes, operands);
  node.require(
      operands.size() == kLastTokens + 1 && is_floats(operands[kLogits], 2) && operands[kLogits].dtype() == DType::f32,
      "f32 logits and five more operands");
  const Dim rows = operands[kLogits].shape().front();
  const std::int64_t vocabulary = operands[kLogits].type().width();
  node.require(attributes.usable_tokens > 0 && attributes.usable_tokens <= vocabulary,
               "usable tokens within the vocabulary");
  node.require_type(operands[kRows], {DType::i32, {rows, kWordsOf<SampleRow>}}, "rows");
  node.require(is_records(operands[kBiases], kWordsOf<TokenBias>) &&
                   is_records(operands[kMasks], ceil_div(vocabulary, 32)) &&
                   is_records(operands[kHistory], vocabulary) && is_list(operands[kLastTokens]),
               "biases, masks, a history and last tokens");
  return node.value({DType::i32, {rows, kWordsOf<SampleResult>}});
}

}  // namespace windlass
