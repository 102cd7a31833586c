// A node, compiled: a function that runs it at a run's extents.
#pragma once

#include <functional>

#include "ops/device.h"

namespace windlass::cpu {

using Step = std::function<void(const Extents&)>;

// Where a value lies. The address is read through the program, since an Input's changes with each run.
struct Buffer {
  std::byte* const* address = nullptr;
  DType type = DType::f32;

  explicit operator bool() const { return address != nullptr; }
  std::byte* at(std::int64_t element) const { return *address + element * size_of(type); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(*address);
  }

  // `count` elements as floats: where they lie if that is their type, or else widened into `scratch`.
  const float* read(const Kernels& kernels, std::int64_t first, std::int64_t count, float* scratch) const {
    if (type == DType::f32) return as<float>() + first;
    kernels.widen(at(first), type, scratch, count);
    return scratch;
  }
  // Where to compute floats that `write` will then store.
  float* target(std::int64_t first, float* scratch) const { return type == DType::f32 ? as<float>() + first : scratch; }
  void write(const Kernels& kernels, std::int64_t first, std::int64_t count, const float* values) const {
    kernels.narrow(values, at(first), type, count);
  }
};

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// The part of its rows that a Linear or a SegmentAttention is to compute now.
struct Share {
  double from = 0;
  double to = 1;

  Range of(std::int64_t rows) const {
    const auto row_at = [&](double share) { return static_cast<std::int64_t>(share * static_cast<double>(rows)); };
    return {row_at(from), row_at(to) - row_at(from)};
  }
};

// What a step is made from. The node and the device outlive the step. Absent inputs and order edges have no buffer.
struct Site {
  Device& device;
  const Node& node;
  const Extents& bounds;
  const Share& share;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;

  const TensorType& input_type(std::size_t index) const { return node.inputs[index].type(); }
};

// A Norm, with its weights read.
class LoadedNorm {
 public:
  explicit LoadedNorm(const op::Norm& norm);
  void apply(const Kernels& kernels, const float* x, float* out) const;

 private:
  NormKind kind_;
  float epsilon_;
  std::vector<float> gain_;
  std::vector<float> shift_;
};

// For every node that graph/strided.h covers.
Step make_strided_step(const Site& site);

Step make_step(const op::Gather& gather, const Site& site);
Step make_step(const op::Embed& embed, const Site& site);
Step make_step(const op::OverlayRows& overlay, const Site& site);
Step make_step(const op::WriteRows& write, const Site& site);
Step make_step(const op::Norm& norm, const Site& site);
Step make_step(const op::RopeTables& tables, const Site& site);
Step make_step(const op::Rope& rope, const Site& site);
Step make_step(const op::CacheWrite& write, const Site& site);
Step make_step(const op::PagedAttention& attention, const Site& site);
Step make_step(const op::SegmentAttention& attention, const Site& site);
Step make_step(const op::GatedDelta& delta, const Site& site);
Step make_step(const op::Linear& linear, const Site& site);
Step make_step(const op::Route& router, const Site& site);
Step make_step(const op::ExpertLinear& mixture, const Site& site);
Step make_step(const op::ExpertSum& sum, const Site& site);
Step make_step(const op::SetHistory& set, const Site& site);
Step make_step(const op::Sample& sample, const Site& site);

}  // namespace windlass::cpu
