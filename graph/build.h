// The vocabulary that models and passes write graphs in. Each function checks its operands and throws GraphError.
// Negative axes count from the end. Unless a type is given, arithmetic keeps its operands' type, or is f32 if they
// differ.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace windlass {

Value input(std::string name, TensorType type);
Value state(std::string name, TensorType type);
// f32, of shape [rows] for a vector and [rows, columns] otherwise.
Value parameter(Weight weight);
Value constant(std::vector<float> values, Shape shape, DType type = DType::f32);
Value scalar(float value, DType type = DType::f32);

Value add(const Value& a, const Value& b, std::optional<DType> type = {});
Value multiply(const Value& a, const Value& b, std::optional<DType> type = {});
Value negate(const Value& x);
Value activate(const Value& x, Activation function);
Value clamp(const Value& x, op::Clamp bounds);
Value convert(const Value& x, DType type);

inline Value operator+(const Value& a, const Value& b) { return add(a, b); }
inline Value operator*(const Value& a, const Value& b) { return multiply(a, b); }
// Negation and subtraction are spelled as exporters spell them: Multiply by -1, and Add of that.
inline Value operator-(const Value& x) { return x * scalar(-1, x.dtype()); }
inline Value operator-(const Value& a, const Value& b) { return a + -b; }
inline Value silu(const Value& x) { return activate(x, Activation::silu); }

Value reshape(const Value& x, Shape shape);
// Inserts an axis of size 1, which is axis `axis` of the result.
Value unsqueeze(const Value& x, int axis);
// Joins axis `axis` and all after it.
Value flatten(const Value& x, int axis);
// [n, heads * head_size] -> [n, heads, head_size]
Value split_heads(const Value& x, std::int64_t head_size);
Value transpose(const Value& x, std::vector<int> axes);
Value broadcast(const Value& x, Shape shape);
// The axis that is cut or joined must be constant.
Value slice(const Value& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1);
std::vector<Value> split(const Value& x, int axis, int parts);
std::vector<Value> variadic_split(const Value& x, int axis, std::vector<std::int64_t> lengths);
Value concat(std::vector<Value> parts, int axis);
Value gather(const Value& x, const Value& indices, int axis);

// These six give f32.
Value embed(Weight table, const Value& ids, const Value& last_tokens = {}, float scale = 1);
Value rms_norm(const Value& x, Weight gain, float epsilon);
Value layer_norm(const Value& x, Weight gain, Weight shift, float epsilon);
Value paged_attention(op::PagedAttention attributes, const Value& q, const Value& keys_written,
                      const Value& values_written, const Value& sequences, const Value& pages,
                      const Value& key_ends = {}, const Value& gate = {});
// Operands are in the order of op::GatedDelta::Operand.
Value gated_delta(op::GatedDelta attributes, std::vector<Value> operands);
Value segment_attention(op::SegmentAttention attributes, const Value& q, const Value& k, const Value& v,
                        const Value& segments);

// The bare product. A bias is `+ parameter(bias)`; passes fold it in.
Value linear(const Value& x, Weight weight, DType precision, DType type = DType::f32);

struct Routing {
  Value choices;
  Value weights;
};
Routing route(op::Route attributes, const Value& logits);
Routing route_with_shared(op::Route attributes, const Value& logits, const Value& shared_logit);
// The product, in f32. `weight`, and `bias` if there is one, hold every expert's rows, one expert after another.
Value expert_linear(const Value& x, const Value& choices, Weight weight, int experts, DType precision,
                    Weight bias = {});
Value expert_sum(op::ExpertSum attributes, const Value& y, const Value& weights, const Value& residual = {});

Value overlay_rows(const Value& x, const Value& table, const Value& rows, bool add);
Value write_rows(const Value& x, const Value& table, const Value& rows);
Value cache_write(op::CacheWrite attributes, const Value& x, const Value& slots);

struct Angles {
  Value cos;
  Value sin;
};
Angles rope_tables(op::RopeTables attributes, const Value& positions, const Value& is_long = {});

// Rotate-half RoPE in primitives, on the first 2 * pairs channels of x [n, heads, head size], from tables [n, pairs].
Value rope(const Value& x, const Angles& angles);

Value set_history(const Value& history, const Value& slot, const Value& entries);
// i32 [rows, words of SampleResult]. Operands are in the order of op::Sample::Operand.
Value sample(op::Sample attributes, std::vector<Value> operands);

// The same computation, declared to give another float type. For a Norm, a Rope, attention, a product or arithmetic.
Value with_type(const Value& x, DType type);

// The fused ops, for passes and kernel tests.
Value fused_rope(op::Rope attributes, const Value& x, const Value& cos, const Value& sin,
                 std::optional<DType> type = {});
// f32. The residual may be absent.
Value fused_norm(op::Norm attributes, const Value& x, const Value& residual);
// No section means the plain one.
Value fused_expert_linear(op::ExpertLinear attributes, const Value& x, const Value& choices, DType type = DType::f32);

struct LinearOperands {
  Value x;
  Value residual{};
  Angles angles{};
  Value slots{};
  Value factor{};
};
// One value a section. No sections means one plain section; no types means f32.
std::vector<Value> fused_linear(op::Linear attributes, const LinearOperands& operands, std::vector<DType> types = {});

}  // namespace windlass
