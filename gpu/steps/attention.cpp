// op::PagedAttention and op::SegmentAttention.
#include <algorithm>
#include <numbers>

#include "gpu/steps/attention_kernels.h"
#include "gpu/steps/chain.h"
#include "gpu/steps/host_records.h"

namespace windlass::gpu {
namespace {

using enum op::PagedAttention::Operand;
enum SegmentOperand : std::uint8_t { kKeys = 1, kValues, kSegments };

// Room for rounding each upload up to an alignment.
constexpr std::size_t kUploadSlack = 1024;

// Segments up to this long would leave much of wgmma's tiles empty.
constexpr int kLongestWindow = 256;

int heads_of(const Node& node) { return static_cast<int>(node.outputs[0].size(1)); }

template <class Attention>
AttentionForm form_of(const Planner& planner, const Value& out, const Attention& attention, int kv_heads) {
  return {.tiled = planner.is_tiled(out),
          .kv_heads = kv_heads,
          .group = heads_of(*out.node) / kv_heads,
          .head_size = static_cast<int>(out.type().width()),
          .scale = attention.scale,
          .precision = attention.precision,
          .q = out.node->inputs[kQ].dtype(),
          .out = out.dtype()};
}

std::size_t upload_bytes(std::int64_t tiles) {
  return static_cast<std::size_t>(tiles) * sizeof(AttentionTile) + kUploadSlack;
}

std::vector<float> to_base_2(std::vector<float> scores) {
  for (float& score : scores) score *= std::numbers::log2e_v<float>;
  return scores;
}

class PagedAttentionStep {
 public:
  PagedAttentionStep(Planner& planner, const Value& out)
      : out_(out), op_(*out.node->as<op::PagedAttention>()), form_(form_of(planner, out, op_, op_.kv_heads)) {
    form_.paged = true;
    form_.has_window = op_.window > 0;
    form_.has_sinks = static_cast<bool>(op_.sinks);
    form_.has_scales = op_.growth.has_value();
    if (const Value& gate = out.node->inputs[kGate]) form_.gate = gate.dtype();
    if (op_.sinks) sinks_ = planner.floats(to_base_2(op_.sinks.read_floats()));
    Device& device = planner.device();
    choose_kernels(device, planner.cache().holds_fp8() ? DType::fp8 : op_.precision);
    // The persistent kernel's team is larger than the portable kernel's, and so adds in another order.
    if (shape_.splitting != Splitting::none) planner.chain().plan_attention(planner, *narrow_.kernel);
    // Another cache type brings other kernels, so this is for the smallest tiles that any has.
    TileShape smallest = shape_;
    smallest.wide_rows = kNarrowRows;
    const auto count = [&](const Value& value) { return value.shape().front().at(planner.bounds()); };
    planner.reserve_upload(upload_bytes(most_tiles(count(out), count(out.node->inputs[kSequences]), smallest,
                                                   static_cast<bool>(out.node->inputs[kKeyEnds]))));
    planner.reserve_scratch(partial_bytes(form_.head_size) * shape_.most_splits() * op_.kv_heads);
  }

  void operator()(Recorder& recorder) {
    const Node& node = *out_.node;
    const Region layer = recorder.cache().layer(op_.layer);
    follow_cache(recorder.device(), recorder.cache().shape(op_.layer));
    const AttentionOperands operands{.q = recorder.region(node.inputs[kQ]),
                                     .keys = layer,
                                     .values = layer,
                                     .pages = recorder.region(node.inputs[kPages]),
                                     .out = recorder.region(out_),
                                     .sinks = sinks_,
                                     .gate = recorder.region(node.inputs[kGate]),
                                     .kv_heads = op_.kv_heads,
                                     .group = shape_.group,
                                     .head_size = form_.head_size,
                                     .scale = op_.scale};
    const auto [known, is_new] = recorder.attention_tiles().try_emplace(
        {node.inputs[kSequences], node.inputs[kPages], node.inputs[kKeyEnds], shape_});
    PagedTiles& tiles = known->second;
    if (is_new) {
      tiles = tile_sequences(
          host_records<SequenceRow>(recorder, node, kSequences), shape_,
          host_records<std::int32_t>(recorder, node, kPages),
          node.inputs[kKeyEnds] ? host_records<std::int32_t>(recorder, node, kKeyEnds) : std::vector<std::int32_t>{});
    }
    launch_attention(recorder, wide_, operands, tiles.wide);
    launch_attention(recorder, narrow_, operands, tiles.narrow, tiles.split_tiles);
  }

 private:
  void choose_kernels(Device& device, DType cache) {
    form_.keys = form_.values = cache;
    narrow_ = narrow_attention(device, form_);
    wide_ = wide_attention(device, form_);
    const int room = std::max(1, device.traits().units * narrow_.groups_per_unit / op_.kv_heads);
    shape_ = {.group = form_.group,
              .wide_rows = wide_.rows,
              .room = shape_.room > 1 ? std::min(room, shape_.room) : room,
              .split_keys = narrow_.split_keys,
              .window = op_.window,
              .growth_gain = op_.growth ? op_.growth->gain : 0,
              .growth_period = op_.growth ? op_.growth->period : 0,
              .splitting = narrow_.splitting};
  }

  // The cache may be replaced after compiling, by one of another type.
  void follow_cache(Device& device, const PageShape& cache) {
    if (cache.kv_heads != op_.kv_heads || cache.head_size != form_.head_size) {
      throw GraphError("PagedAttention has " + std::to_string(op_.kv_heads) + " KV heads of " +
                       std::to_string(form_.head_size) + ", but the cache has " + std::to_string(cache.kv_heads) +
                       " of " + std::to_string(cache.head_size));
    }
    if (cache.type != form_.keys) choose_kernels(device, cache.type);
  }

  Value out_;
  op::PagedAttention op_;
  AttentionForm form_;
  Region sinks_;
  AttentionKernel narrow_;
  AttentionKernel wide_;
  TileShape shape_;
};

}  // namespace

Step plan_paged_attention(Planner& planner, const NodePtr& node) { return PagedAttentionStep(planner, {node}); }

Step plan_segment_attention(Planner& planner, const NodePtr& node) {
  const auto& attention = *node->as<op::SegmentAttention>();
  AttentionForm form = form_of(planner, {node}, attention, heads_of(*node));
  form.keys = node->inputs[kKeys].dtype();
  form.values = node->inputs[kValues].dtype();
  const AttentionKernel for_windows = wide_attention(planner.device(), form, Tier::mma);
  const AttentionKernel for_frames = wide_attention(planner.device(), form);
  const auto count = [&](std::size_t input) { return node->inputs[input].shape().front().at(planner.bounds()); };
  planner.reserve_upload(upload_bytes(count(kQ) / for_windows.rows + count(kSegments)));
  if (for_frames.pack != nullptr) {
    planner.reserve_scratch(packed_page_bytes(form) * (count(kQ) / kPageTokens + count(kSegments)));
  }

  return [node, for_windows, for_frames, scale = attention.scale](Recorder& recorder) {
    const AttentionOperands operands{.q = recorder.region(node->inputs[kQ]),
                                     .keys = recorder.region(node->inputs[kKeys]),
                                     .values = recorder.region(node->inputs[kValues]),
                                     .pages = {},
                                     .out = recorder.region({node}),
                                     .kv_heads = heads_of(*node),
                                     .head_size = static_cast<int>(node->outputs.front().width()),
                                     .scale = scale};
    const auto segments = host_records<SegmentRow>(recorder, *node, kSegments);
    const bool all_short = std::ranges::all_of(segments, [](SegmentRow row) { return row.count <= kLongestWindow; });
    const AttentionKernel& kernel = all_short && recorder.device().policy().reorders_for_few_rows() ? for_windows : for_frames;
    launch_attention(recorder, kernel, operands, tile_segments(segments, kernel.rows));
  };
}

}  // namespace windlass::gpu
