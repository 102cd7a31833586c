// Element-wise and data-moving primitives.
#include "graph/strided.h"

#include <cstring>

#include "ops/steps/step.h"

namespace windlass::cpu {
namespace {

constexpr std::int64_t kRunLength = 1024;
constexpr int kInner = kMaxRank - 1;

// A piece of a loop's innermost axis, in one operand.
struct Run {
  std::byte* first;
  std::int64_t stride;
  DType type;
};

Run locate(const Buffer& buffer, const StridedOperand& operand, const Strides& index) {
  std::int64_t element = operand.offset;
  for (int axis = 0; axis < kMaxRank; ++axis) element += index[axis] * operand.strides[axis];
  return {buffer.at(element), operand.strides[kInner], buffer.type};
}

template <std::int64_t kBytes>
void copy_elements(const Run& from, const Run& to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to.first + i * to.stride * kBytes, from.first + i * from.stride * kBytes, kBytes);
  }
}

void copy(const Run& from, const Run& to, std::int64_t count) {
  const std::size_t bytes = size_of(from.type);
  if (from.stride == 1 && to.stride == 1) {
    std::memcpy(to.first, from.first, count * bytes);
  } else {
    (bytes == 4 ? copy_elements<4> : bytes == 2 ? copy_elements<2> : copy_elements<1>)(from, to, count);
  }
}

// One run's values as adjacent floats.
class Floats {
 public:
  const float* read(const Kernels& kernels, const Run& run, std::int64_t count) {
    if (run.stride != 1) copy(run, staged(run.type), count);
    const std::byte* dense = run.stride != 1 ? staged(run.type).first : run.first;
    if (run.type == DType::f32) return reinterpret_cast<const float*>(dense);
    kernels.widen(dense, run.type, values_.data(), count);
    return values_.data();
  }

  float* target(const Run& run) {
    return run.type == DType::f32 && run.stride == 1 ? reinterpret_cast<float*>(run.first) : values_.data();
  }

  void write(const Kernels& kernels, const float* values, const Run& run, std::int64_t count) {
    kernels.narrow(values, run.stride == 1 ? run.first : staged(run.type).first, run.type, count);
    if (run.stride != 1) copy(staged(run.type), run, count);
  }

 private:
  Run staged(DType type) { return {reinterpret_cast<std::byte*>(staging_.data()), 1, type}; }

  std::array<float, kRunLength> staging_;
  std::array<float, kRunLength> values_;
};

void compute(const Kernels& kernels, const Node& node, const Run& a, const Run& b, const Run& out, std::int64_t count) {
  const auto* activate = node.as<op::Activate>();
  const auto* clamp = node.as<op::Clamp>();
  const bool binary = node.as<op::Add>() || node.as<op::Multiply>();
  if (!binary && !activate && !clamp && !node.as<op::Negate>() && a.type == out.type) return copy(a, out, count);

  Floats left;
  Floats right;
  Floats result;
  const float* x = left.read(kernels, a, count);
  float* y = result.target(out);
  if (binary) {
    (node.as<op::Add>() ? kernels.add : kernels.multiply)(x, right.read(kernels, b, count), y, count);
  } else if (node.as<op::Negate>()) {
    kernels.scale(x, -1, y, count);
  } else if (clamp) {
    kernels.clamp(x, *clamp, 0, y, count);
  } else {
    kernels.activate(activate ? activate->function : Activation::none, x, y, count);
  }
  result.write(kernels, y, out, count);
}

void run_loop(const Site& site, const StridedLoop& loop) {
  if (loop.elements() == 0) return;
  const std::int64_t length = loop.sizes[kInner];
  Strides counts = loop.sizes;
  counts[kInner] = ceil_div(length, kRunLength);
  const std::int64_t runs = loop.elements() / length * counts[kInner];
  site.device.pool.for_rows(runs, std::min(length, kRunLength), [&](std::int64_t run, int) {
    Strides index{};
    for (int axis = kInner; run > 0; run /= counts[axis--]) index[axis] = run % counts[axis];
    index[kInner] *= kRunLength;
    compute(site.device.kernels, site.node, locate(site.inputs[loop.a.index], loop.a, index),
            locate(site.inputs[loop.b.index], loop.b, index), locate(site.outputs[loop.out.index], loop.out, index),
            std::min(kRunLength, length - index[kInner]));
  });
}

}  // namespace

Step make_strided_step(const Site& site) {
  return [site](const Extents& extents) {
    for (int part = 0; part < strided_loop_count(site.node); ++part) {
      run_loop(site, strided_loop(site.node, part, extents));
    }
  };
}

}  // namespace windlass::cpu
