// The ops that hold weights, touch state or attend.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/reference/tensor.h"

namespace windlass::reference {
namespace {

using Row = std::span<double>;

double dot(std::span<const double> a, const auto* b) { return std::transform_reduce(a.begin(), a.end(), b, 0.0); }

std::vector<float> values_or_zeros(const Weight& weight, std::int64_t size) {
  return weight ? weight.read_floats() : std::vector<float>(size);
}

void round_all(DType type, Row values) {
  for (double& value : values) value = rounded(type, value);
}

void add(const Tensor& addend, Tensor& sum) {
  std::ranges::transform(sum.data, addend.data, sum.data.begin(), std::plus{});
}

void rotate(const op::Rope& rope, Row head, Row cos, Row sin) {
  const std::int64_t pairs = rope.rotated_width / 2;
  const bool adjacent = rope.pairing == Pairing::interleaved;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    const std::int64_t first = adjacent ? 2 * pair : pair;
    const std::int64_t second = first + (adjacent ? 1 : pairs);
    const auto entry = [&](std::int64_t channel) { return rope.table_width == pairs ? pair : channel; };
    const double a = head[first];
    const double b = head[second];
    head[first] = a * cos[entry(first)] - b * sin[entry(first)];
    head[second] = b * cos[entry(second)] + a * sin[entry(second)];
  }
}

std::int64_t entry_of(const Cache& cache, CachePart part, std::int64_t token) {
  return static_cast<int>(part) * cache.page_size() + token % cache.page_size();
}

void store(Cache& cache, const op::CacheWrite& where, std::int64_t slot, Row values) {
  const PageShape& shape = cache.layer(where.layer).page;
  if (slot < 0 || std::ssize(values) != shape.kv_heads * shape.head_size) {
    throw GraphError("CacheWrite: slot " + std::to_string(slot) + " or its row does not fit the cache");
  }
  cache.write(where.layer, slot / cache.page_size(), entry_of(cache, where.part, slot), values);
}

// `head_of(part, i)` gives the i-th key or value.
void attend(Row query, double scale, std::int64_t keys, auto head_of, Row out, double sink = -HUGE_VAL) {
  std::vector<double> weights(keys);
  for (std::int64_t i = 0; i < keys; ++i) weights[i] = scale * dot(query, head_of(CachePart::keys, i).data());
  const double largest = std::max(std::ranges::max(weights), sink);
  double total = std::exp(sink - largest);
  for (double& weight : weights) total += weight = std::exp(weight - largest);
  for (std::int64_t i = 0; i < keys; ++i) {
    const Row value = head_of(CachePart::values, i);
    for (std::size_t c = 0; c < out.size(); ++c) out[c] += weights[i] / total * value[c];
  }
}

// As tensor cores decode it. They take 8 of a fractional zero from the level, and add the rest after scaling.
double decoded_in(DType type, const CodedRows& coded, std::int64_t group, std::uint8_t code) {
  const double scale = rounded(type, from_f16(coded.scales[group]));
  const double whole = coded.coding.zeros == Zeros::fractional ? 8 : coded.zero(group);
  const double addend = rounded(type, scale * rounded(type, whole - coded.zero(group)));
  return rounded(type, (level_of(coded.coding, code) - whole) * scale + addend);
}

std::vector<float> multiplied_weights(const op::Linear& op, bool rounds_codes) {
  const Weight& weight = op.weight;
  if (!rounds_codes || !weight.encoding().is_coded() || weight.encoding().type != op.precision ||
      op.precision == DType::f32) {
    return weight.read_floats();
  }
  std::vector<float> values;
  values.reserve(weight.rows() * weight.columns());
  for (const Weight& piece : weight.pieces()) {
    const CodedRows coded = piece.read_codes(0, piece.rows());
    for (std::int64_t row = 0; row < piece.rows(); ++row) {
      for (std::int64_t column = 0; column < piece.columns(); ++column) {
        const std::int64_t group = row * coded.groups + column / coded.group;
        values.push_back(
            decoded_in(op.precision, coded, group, coded.codes[group * coded.group + column % coded.group]));
      }
    }
  }
  return values;
}

Tensor rounded_copy(Tensor x, DType type) {
  round_all(type, x.data);
  return x;
}

// Steps 5 and 6 of op::Linear, for section `index`, which begins at column `first`.
void write_section(const op::Linear& op, const Call& call, int index, Tensor& products, std::int64_t first) {
  using enum op::Linear::Operand;
  const op::Section& section = op.sections[index];
  Tensor values(products.rows(), section.width);
  for (std::int64_t r = 0; r < values.rows(); ++r) {
    std::ranges::copy(products.row(r).subspan(first, section.width), values.row(r).begin());
  }
  if (section.head_norm) normalise(*section.head_norm, values);
  if (call.inputs[kResidual]) add(call.in(kResidual), values);
  for (std::int64_t r = 0; r < values.rows(); ++r) {
    for (std::int64_t at = 0; section.rotated && at < section.width; at += op.head_size) {
      rotate(*op.rope, values.row(r).subspan(at, op.head_size), call.in(kCos).row(r), call.in(kSin).row(r));
    }
    if (section.cache) store(call.cache, *section.cache, call.in(kSlots).integer(r), values.row(r));
  }
  if (!section.cache) call.out(index).data = std::move(values.data);
}

}  // namespace

void normalise(const op::Norm& norm, Tensor& x) {
  const std::int64_t width = norm.gain.rows();
  const std::vector<float> gain = norm.gain.read_floats();
  const std::vector<float> shift = values_or_zeros(norm.shift, width);
  for (std::int64_t r = 0; r < std::ssize(x.data) / width; ++r) {
    const Row row = x.part(r, width);
    const double mean = norm.kind == NormKind::layer ? std::reduce(row.begin(), row.end()) / width : 0;
    for (double& value : row) value -= mean;
    const double deviation = std::sqrt(dot(row, row.data()) / width + norm.epsilon);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = row[i] / deviation * gain[i] + shift[i];
  }
}

void compute(const op::Embed& op, const Call& call) {
  for (std::int64_t r = 0; r < call.out().rows(); ++r) {
    const std::int64_t id = call.in().integer(r);
    const Weight row = op.table.slice_rows(id < 0 ? call.in(1).integer(-1 - id) : id, 1);
    std::ranges::transform(row.read_floats(), call.out().row(r).begin(), [&](float x) { return x * op.scale; });
  }
}

void compute(const op::OverlayRows& op, const Call& call) {
  call.out().data = call.in().data;
  for (std::int64_t r = 0; r < call.out().rows(); ++r) {
    const std::int64_t from = call.in(2).integer(r);
    if (from < 0) continue;
    const Row row = call.out().row(r);
    std::ranges::transform(row, call.in(1).row(from), row.begin(),
                           [&](double x, double y) { return op.add ? x + y : y; });
  }
}

void compute(const op::WriteRows&, const Call& call) {
  for (std::int64_t r = 0; r < call.in().rows(); ++r) {
    const Row row = call.in(1).row(call.in(2).integer(r));
    std::ranges::copy(call.in().row(r), row.begin());
    round_all(call.node.inputs[1].dtype(), row);
  }
}

void compute(const op::Norm& op, const Call& call) {
  call.out().data = call.in().data;
  normalise(op, call.out());
  if (call.inputs[1]) add(call.in(1), call.out());
  for (double& value : call.out().data) value *= op.scale;
}

void compute(const op::RopeTables& op, const Call& call) {
  for (std::int64_t token = 0; token < call.out().rows(); ++token) {
    for (std::size_t pair = 0; pair < op.frequencies.size(); ++pair) {
      const bool is_long = call.inputs[1] != nullptr && call.in(1).integer(token) != 0;
      const float frequency = (is_long ? op.long_frequencies : op.frequencies)[pair];
      const double angle = static_cast<float>(call.in().row(op.axis[pair])[token]) * frequency;
      call.out(0).row(token)[pair] = op.amplitude * std::cos(angle);
      call.out(1).row(token)[pair] = op.amplitude * std::sin(angle);
    }
  }
}

void compute(const op::Rope& op, const Call& call) {
  const auto leading = [](const Tensor& x) { return std::span(x.sizes).first(x.sizes.size() - 1); };
  call.out().data = call.in().data;
  for (std::int64_t head = 0; head < call.out().rows(); ++head) {
    const std::int64_t table_row = broadcast_index(leading(call.in(1)), leading(call.in()), head);
    rotate(op, call.out().row(head), call.in(1).row(table_row), call.in(2).row(table_row));
  }
}

void compute(const op::CacheWrite& op, const Call& call) {
  const std::int64_t tokens = call.in().sizes.front();
  for (std::int64_t token = 0; token < tokens; ++token) {
    store(call.cache, op, call.in(1).integer(token), call.in().part(token, std::ssize(call.in().data) / tokens));
  }
}

void compute(const op::PagedAttention& op, const Call& call) {
  using enum op::PagedAttention::Operand;
  Tensor q = rounded_copy(call.in(), op.precision);
  const std::int64_t heads = q.sizes[1];
  const std::vector<float> sinks = op.sinks ? op.sinks.read_floats() : std::vector(heads, -HUGE_VALF);
  const auto first_key = [&](std::int64_t i) {
    return op.window > 0 ? std::max<std::int64_t>(0, i + 1 - op.window) : 0;
  };
  for (std::int64_t s = 0; s < call.in(kSequences).rows(); ++s) {
    const auto sequence = call.in(kSequences).record<SequenceRow>(s);
    std::vector<std::array<Row, 2>> cached(sequence.past + sequence.tokens);
    for (std::int64_t i = first_key(sequence.past); i < std::ssize(cached); ++i) {
      const std::int64_t page = call.in(kPages).integer(sequence.first_page + i / call.cache.page_size());
      for (const CachePart part : {CachePart::keys, CachePart::values}) {
        cached[i][static_cast<std::size_t>(part)] = call.cache.read(op.layer, page, entry_of(call.cache, part, i));
      }
    }
    for (std::int64_t i = sequence.past; i < std::ssize(cached); ++i) {
      const std::int64_t token = sequence.first_token + i - sequence.past;
      const std::int64_t first = first_key(i);
      const std::int64_t end = call.inputs[kKeyEnds] ? call.in(kKeyEnds).integer(token) : i + 1;
      const std::int64_t periods = op.growth ? i / op.growth->period : 0;
      const double scale = op.scale * (op.growth ? 1 + op.growth->gain * std::log1p(periods) : 1);
      for (std::int64_t head = 0; head < heads; ++head) {
        const std::int64_t channel = head / (heads / op.kv_heads) * q.width();
        const auto head_of = [&](CachePart part, std::int64_t key) {
          return cached.at(first + key)[static_cast<std::size_t>(part)].subspan(channel, q.width());
        };
        const std::int64_t row = token * heads + head;
        attend(q.row(row), scale, end - first, head_of, call.out().row(row), sinks[head]);
      }
    }
  }
  if (!call.inputs[kGate]) return;
  std::ranges::transform(call.out().data, call.in(kGate).data, call.out().data.begin(),
                         [](double seen, double gate) { return seen * activated(Activation::sigmoid, gate); });
}

void compute(const op::SegmentAttention& op, const Call& call) {
  Tensor q = rounded_copy(call.in(0), op.precision);
  Tensor k = rounded_copy(call.in(1), op.precision);
  Tensor v = rounded_copy(call.in(2), op.precision);
  const std::int64_t heads = q.sizes[1];
  for (std::int64_t s = 0; s < call.in(3).rows(); ++s) {
    const auto segment = call.in(3).record<SegmentRow>(s);
    for (std::int64_t row = segment.first * heads; row < (segment.first + segment.count) * heads; ++row) {
      const auto head_of = [&](CachePart part, std::int64_t key) {
        return (part == CachePart::keys ? k : v).row((segment.first + key) * heads + row % heads);
      };
      attend(q.row(row), op.scale, segment.count, head_of, call.out().row(row));
    }
  }
}

Tensor product(const op::Linear& op, Tensor x, bool rounds_codes) {
  if (op.norm) normalise(*op.norm, x);
  for (double& value : x.data) value = rounded(op.precision, value / op.scale);

  const std::vector<float> weight = multiplied_weights(op, rounds_codes);
  const std::vector<float> bias = values_or_zeros(op.bias, op.weight.rows());
  const DType stored = op.precision == DType::f16 ? DType::f16 : DType::f32;
  const std::size_t width = bias.size() / (op.gated ? 2 : 1);
  std::vector<double> columns(bias.size());
  Tensor products(x.rows(), static_cast<std::int64_t>(width));
  for (std::int64_t row = 0; row < x.rows(); ++row) {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      columns[c] = rounded(stored, dot(x.row(row), &weight[c * x.width()]) + bias[c] / op.scale) * op.scale;
    }
    for (std::size_t c = 0; c < width; ++c) {
      double gate = columns[c];
      double partner = op.gated ? columns[width + c] : 1;
      if (op.gate_limit != 0) {
        gate = std::min<double>(gate, op.gate_limit);
        partner = std::clamp<double>(partner, -op.gate_limit, op.gate_limit) + 1;
      }
      products.row(row)[c] = activated(op.activation, gate) * partner;
    }
  }
  return products;
}

void compute(const op::Linear& op, const Call& call) {
  Tensor products = product(op, call.in(), call.rounds_codes);
  if (const Tensor* factor = call.inputs[op::Linear::kFactor]) {
    for (std::int64_t i = 0; i < std::ssize(products.data); ++i) {
      const std::int64_t row = i / products.width() % factor->rows();
      products.data[i] *= factor->data[row * factor->width() + i % factor->width()];
    }
  }
  std::int64_t first = 0;
  for (int index = 0; index < std::ssize(op.sections); first += op.sections[index++].width) {
    write_section(op, call, index, products, first);
  }
}

}  // namespace windlass::reference
