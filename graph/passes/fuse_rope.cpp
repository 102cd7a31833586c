// Finds RoPE in canonical form. Patterns are loose, so that a near-miss is declined with its reason.
#include "graph/build.h"
#include "graph/passes/passes.h"
#include "graph/pattern.h"

namespace windlass::passes {
namespace {

using namespace pattern;

// Which channels of which tensor a value is.
struct Channels {
  Value source;
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;

  bool operator==(const Channels&) const = default;
  Value value() const { return count == source.type().width() ? source : slice(source, -1, start, start + count); }
};

Channels channels_of(const Value& value) {
  if (value.shape().empty() || !value.shape().back().is_constant()) return {.source = value};
  const auto* cut = value.node->as<op::Slice>();
  if (!cut || cut->axis != value.type().rank() - 1) return {.source = value, .count = value.type().width()};
  return {value.node->inputs.front(), cut->start, value.type().width(), cut->step};
}

// The first or second members of all pairs of `x`.
Channels members(const Channels& x, Pairing pairing, int which) {
  const std::int64_t pairs = x.count / 2;
  if (pairing == Pairing::rotate_half) return {x.source, x.start + which * pairs, pairs, 1};
  return {x.source, x.start + which, pairs, pairs == 1 ? 1 : 2};
}

bool joins_last_axis(const Value& joined) { return joined.node->as<op::Concat>()->axis == joined.type().rank() - 1; }

// One value a pair, if `table` holds each of them twice in the order that the pairing wants.
Value unwidened(const Value& table, Pairing pairing) {
  const Value wide = unreshaped(table);
  Value half;
  const bool doubled = pairing == Pairing::rotate_half
                           ? matches(wide, is<op::Concat>(any(half), any(half))) && joins_last_axis(wide) &&
                                 wide.node->inputs.size() == 2 && wide.shape().back() == table.shape().back()
                           : matches(wide, is<op::Broadcast>(any(half))) && wide.shape().back() == Dim{2} &&
                                 half.shape() == slice(wide, -1, 0, 1).shape();
  if (!doubled) return {};
  Shape shape = table.shape();
  shape.back() = table.type().width() / 2;
  return reshaped(half, shape);
}

// Canonical form leaves a table like this only if it was widened by something other than doubling.
bool is_oddly_widened(const Value& table) {
  const Value wide = unreshaped(table);
  if (const auto* picked = wide.node->as<op::Gather>()) return picked->axis == wide.type().rank() - 1;
  return wide.node->as<op::Multiply>() && wide.shape().back() == Dim{2} && wide.shape() != table.shape();
}

struct Candidate {
  Pairing pairing = Pairing::rotate_half;
  Value joined;  // the Concat
  Value first;   // each pair's first member
  Value second;
  Channels x;
  Angles tables;
  std::int64_t table_width = 0;
};

const char* objection_to_channels(const Candidate& rope) {
  if (!joins_last_axis(rope.joined)) return "the halves are not joined along the channels";
  const Channels first = channels_of(rope.first);
  const Channels second = channels_of(rope.second);
  if (first.source != second.source) return "the halves come from different tensors";
  if (first.source != rope.x.source) return "the cosine product does not involve the rotated tensor";
  if (rope.x.step != 1 || rope.x.count == 0 || rope.x.count % 2 != 0 || first != members(rope.x, rope.pairing, 0) ||
      second != members(rope.x, rope.pairing, 1)) {
    return "the cuts do not give each pair's members, the second one negated";
  }
  return nullptr;
}

const char* objection_to_tables(const Candidate& rope, const Value& result) {
  const auto& [cos, sin] = rope.tables;
  if (cos.type() != sin.type() || !is_float(cos.dtype())) return "the tables differ in type or shape";
  if (cos.shape().empty() || cos.shape().back() != Dim{rope.table_width}) return "the tables do not span the channels";
  if (result.shape() != rope.x.value().shape()) return "the tables broadcast the rotated tensor";
  if (is_oddly_widened(cos) || is_oddly_widened(sin)) return "the tables are widened, but not by doubling each value";
  return nullptr;
}

class RopeFuser {
 public:
  explicit RopeFuser(Rewriter& rewriter) : rewriter_(rewriter) {}

  Value operator()(const Value& value) {
    if (value.node->as<op::Add>()) return fuse_combination(value);
    if (!value.node->as<op::Concat>() || value.node->inputs.size() < 2) return {};
    if (Value whole = absorb_tail(value)) return whole;

    const std::vector<Value>& parts = value.node->inputs;
    const int axis = value.node->as<op::Concat>()->axis;
    Value rotated = fuse_half_tables(concat({parts[0], parts[1]}, axis));
    if (!rotated || parts.size() == 2) return rotated;
    std::vector<Value> remaining(parts.begin() + 1, parts.end());
    remaining.front() = rotated;
    const Value joined = concat(remaining, axis);
    const Value whole = absorb_tail(joined);
    return whole ? whole : joined;
  }

 private:
  // x * cos + rot(x) * sin. The halves say what x is, so only they can tell it from the cosine table.
  Value fuse_combination(const Value& value) {
    Value x;
    Value cos;
    Value sin;
    Value rotated;
    Value joined;
    Value left;
    Value right;
    const Pattern halves = named(joined, is<op::Concat>(any(left), any(right)));
    const Pattern rotation = named(rotated, either(halves, is<op::Reshape>(halves)));
    // Concat(t, t) is a widened table.
    const auto is_rotation = [&] { return joined.node->inputs.size() == 2 && left != right; };
    if (!matches(value, any(x) * any(cos) + rotation * any(sin), is_rotation)) return {};
    if (!left.node->as<op::Negate>()) return rewriter_.decline("the first part of the rotation is not negated");

    Candidate rope{.joined = joined, .first = right, .second = left.node->inputs.front()};
    if (rotated != joined) {
      if (joined.shape().back() != Dim{2}) return rewriter_.decline("the rotation is reshaped, but not from pairs");
      rope.pairing = Pairing::interleaved;
      rope.first = unreshaped(rope.first);
      rope.second = unreshaped(rope.second);
    }
    if (channels_of(cos).source == channels_of(rope.first).source) std::swap(x, cos);
    if (x.shape() != rotated.shape()) return rewriter_.decline("the rotation and the cosine product differ in shape");
    rope.x = channels_of(x);
    rope.tables = {cos, sin};
    rope.table_width = rope.x.count;
    return emit(rope, value);
  }

  // Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin). Swapping x with the tables matches too, so all ways are tried.
  Value fuse_half_tables(const Value& value) {
    Candidate rope{.joined = value};
    const Pattern x1 = any(rope.first);
    const Pattern x2 = any(rope.second);
    const Pattern cos = any(rope.tables.cos);
    const Pattern sin = any(rope.tables.sin);
    const Pattern halves = is<op::Concat>(x1 * cos + -(x2 * sin), x2 * cos + x1 * sin);
    const auto bound_to_halves = [&] {
      const Channels first = channels_of(rope.first);
      rope.x = {first.source, first.start, 2 * first.count};
      rope.table_width = first.count;
      return objection_to_channels(rope) == nullptr;
    };
    if (!matches(value, halves, bound_to_halves)) {
      if (!matches(value, halves)) return {};
      bound_to_halves();
    }
    return emit(rope, value);
  }

  Value emit(Candidate rope, const Value& result) {
    if (const char* objection = objection_to_channels(rope)) return rewriter_.decline(objection);
    if (const char* objection = objection_to_tables(rope, result)) return rewriter_.decline(objection);
    if (rope.table_width == rope.x.count) {
      const Angles narrow{unwidened(rope.tables.cos, rope.pairing), unwidened(rope.tables.sin, rope.pairing)};
      if (narrow.cos && narrow.sin) rope.tables = narrow;
    }
    const op::Rope attributes{rope.pairing, rope.x.count, rope.tables.cos.type().width()};
    return rewriter_.accept_if_supported(
        fused_rope(attributes, rope.x.value(), rope.tables.cos, rope.tables.sin, result.dtype()));
  }

  // Concat(Rope(x[:n]), x[n:]) is one Rope, and the same rewrite.
  Value absorb_tail(const Value& value) {
    Value rope;
    Value head;
    Value tail;
    Angles tables;
    if (!matches(value,
                 is<op::Concat>(named(rope, is<op::Rope>(any(head), any(tables.cos), any(tables.sin))), any(tail))) ||
        value.node->inputs.size() != 2 || !joins_last_axis(value)) {
      return {};
    }
    const Channels first = channels_of(head);
    const Channels rest = channels_of(tail);
    if (first.step != 1 || rest != Channels{first.source, first.start + first.count, rest.count}) return {};
    const Value x = Channels{first.source, first.start, first.count + rest.count}.value();
    const Value whole = fused_rope(*rope.node->as<op::Rope>(), x, tables.cos, tables.sin, value.dtype());
    return rewriter_.supported(whole) ? whole : Value{};
  }

  Rewriter& rewriter_;
};

}  // namespace

Graph fuse_rope(const Graph& graph, Rewriter& rewriter) { return rewriter.apply(graph, RopeFuser(rewriter)); }

}  // namespace windlass::passes
