#include "ops/steps/projection.h"

#include <cmath>

namespace windlass::cpu {
namespace {

// A block's rows should stay in the second-level cache while the weights stream past.
constexpr std::int64_t kBlockBytes = 256 << 10;
constexpr std::int64_t kFewestBlockRows = 48;
constexpr std::int64_t kMostBlockRows = 144;
constexpr std::int64_t kProductTasksPerThread = 12;
constexpr std::int64_t kCacheLine = 64;
// A core's prefetcher needs about this much of a stream to reach its full rate.
constexpr std::int64_t kShortestStreamBytes = 48 << 10;

RowFormat row_format(const op::Linear& linear, const Kernels& kernels) {
  const Encoding& encoding = linear.weight.encoding();
  const auto has_two_plane_kernel = [](const Weight& piece) {
    const Coding block = coding::grouped(piece.encoding().coding.value_or(coding::kFp8), kQuantisedGroup);
    return block == coding::kQ4 || block == coding::kQ8;
  };
  if (encoding.wide_integer_products && std::ranges::all_of(linear.weight.pieces(), has_two_plane_kernel))
    return RowFormat::two_planes;
  if (encoding.is_coded()) return encoding.rounds_activations() ? RowFormat::blocks : RowFormat::f32;
  const bool pairs = kernels.multiplies_bf16 && encoding.type == DType::bf16 && linear.precision == DType::bf16;
  return pairs ? RowFormat::bf16 : RowFormat::f32;
}

// An odd number of cache lines, so that a tile's rows fall in different cache sets.
std::int64_t row_stride(RowFormat format, std::int64_t depth) {
  if (format == RowFormat::two_planes) return 2 * row_stride(RowFormat::blocks, depth);
  const std::int64_t bytes = format == RowFormat::blocks
                                 ? depth / kQuantisedGroup * sizeof(ActivationBlock)
                                 : depth * size_of(format == RowFormat::bf16 ? DType::bf16 : DType::f32);
  return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine;
}

// Rows that are whole pages apart would share a set of the first-level cache.
bool can_read_in_place(const op::Linear& linear, DType input, RowFormat format, std::int64_t depth) {
  constexpr std::int64_t kFloatsInAPage = 1024;
  const bool has_prologue = linear.norm || linear.scale != 1 || linear.precision != DType::f32;
  return !has_prologue && input == DType::f32 && format == RowFormat::f32 && depth == linear.weight.columns() &&
         depth % kFloatsInAPage != 0;
}

}  // namespace

Projection::Projection(const op::Linear& linear, const Site& site)
    : linear_(linear),
      device_(site.device),
      kernels_(site.device.kernels),
      input_(site.inputs.front()),
      bias_(linear.bias ? linear.bias.read_floats() : std::vector<float>()),
      x_format_(row_format(linear, kernels_)) {
  for (const Weight& piece : linear.weight.pieces()) {
    pieces_.push_back(device_.find_packed(piece));
    depth_ = std::max(depth_, pieces_.back()->depth());
    has_whole_bytes_ |= piece.encoding().coding && byte_bits(*piece.encoding().coding) == 8;
  }
  reads_in_place_ = can_read_in_place(linear, input_.type, x_format_, depth_);
  x_stride_ = reads_in_place_ ? depth_ * std::int64_t{sizeof(float)} : row_stride(x_format_, depth_);
  if (linear.norm) norm_.emplace(*linear.norm);
  for (float& bias : bias_) bias /= linear.scale;
  if (!reads_in_place_) site.device.reserve_shared_scratch(site.input_type(0).rows(site.bounds) * x_stride_);
  device_.reserve_thread_scratch(scratch_size());
}

std::int64_t Projection::scratch_size() const {
  const auto blocks = [&](std::int64_t rows) { return (2 * rows + 1) * stride_for(rows); };
  return std::max(blocks(kMostBlockRows), blocks(kMostStreamedRows)) + depth_ * kernels_.panel_width;
}

// In floats. A strip may be rounded up to whole heads, and begin and end inside a panel.
std::int64_t Projection::stride_for(std::int64_t rows) const {
  const std::int64_t panels = rows <= kMostStreamedRows ? kMostStreamedPanels : kMostPanels;
  return (panels + 2) * kernels_.panel_width + round_up(linear_.head_size, kernels_.panel_width);
}

int Projection::tile_rows() const {
  if (x_format_ == RowFormat::two_planes) return kernels_.integer_tile_rows / 2;
  return x_format_ == RowFormat::blocks ? kernels_.integer_tile_rows : kernels_.tile_rows;
}

std::int64_t Projection::most_block_rows() const {
  return round_up(std::clamp(kBlockBytes / x_stride_, kFewestBlockRows, kMostBlockRows), tile_rows());
}

std::int64_t Projection::block_rows(std::int64_t rows) const {
  return round_up(ceil_div(rows, ceil_div(rows, most_block_rows())), tile_rows());
}

std::int64_t Projection::strip_panels(std::int64_t panels) const {
  const std::int64_t each = panels / device_.pool.size() / kProductTasksPerThread;
  return std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(each, 1, kMostPanels)));
}

int Projection::shortest_run() const {
  const std::int64_t panels = ceil_div(kShortestStreamBytes, pieces_.front()->panel_bytes());
  return kernels_.streams * static_cast<int>(std::clamp<std::int64_t>(panels, 2, 32));
}

void Projection::prepare(Range rows) const {
  if (reads_in_place_) return;
  device_.pool.for_rows(rows.count, depth_,
                        [&](std::int64_t row, int thread) { prepare_row(rows.first + row, thread); });
}

void Projection::prepare_row(std::int64_t row, int thread) const {
  const std::int64_t width = linear_.weight.columns();
  std::byte* prepared = device_.shared_scratch() + row * x_stride_;
  const bool is_as_given = !norm_ && linear_.scale == 1 && input_.type == DType::f32 && width == depth_;
  if (is_as_given && x_format_ == RowFormat::blocks) return quantise(input_.as<float>() + row * width, prepared);
  float* x = x_format_ == RowFormat::f32 ? reinterpret_cast<float*>(prepared) : device_.thread_scratch(thread);
  if (norm_) {
    norm_->apply(kernels_, input_.read(kernels_, row * width, width, x), x);
  } else {
    kernels_.widen(input_.at(row * width), input_.type, x, width);
  }
  if (linear_.scale != 1) kernels_.scale(x, 1 / linear_.scale, x, width);
  if (x_format_ == RowFormat::f32) kernels_.round_to(linear_.precision, x, width);
  std::fill(x + width, x + depth_, 0.0F);
  if (x_format_ == RowFormat::bf16) kernels_.narrow(x, prepared, DType::bf16, depth_);
  if (x_format_ == RowFormat::blocks || x_format_ == RowFormat::two_planes) quantise(x, prepared);
  if (x_format_ != RowFormat::two_planes) return;
  kernels_.subtract_blocks(reinterpret_cast<const ActivationBlock*>(prepared), x, depth_ / kQuantisedGroup);
  quantise(x, prepared + x_stride_ / 2);
}

void Projection::quantise(const float* x, std::byte* to) const {
  kernels_.quantise(x, has_whole_bytes_, reinterpret_cast<ActivationBlock*>(to), depth_ / kQuantisedGroup);
}

std::pair<const PackedWeight*, Range> Projection::locate(Range columns) const {
  auto piece = pieces_.begin();
  for (; columns.first >= (*piece)->weight().rows(); ++piece) columns.first -= (*piece)->weight().rows();
  return {piece->get(), columns};
}

// Of the panels that cover `columns`.
Product Projection::product_for(PreparedRows rows, Range columns) const {
  const std::int64_t width = kernels_.panel_width;
  const auto [piece, own] = locate(columns);
  Product product = piece->product(own.first / width, ceil_div(own.first + own.count, width) - own.first / width);
  product.x_format = x_format_;
  product.x = rows.x;
  product.x_stride = x_stride_;
  product.rows = rows.count;
  return product;
}

bool Projection::can_run_into(PreparedRows rows, Range columns) const {
  const bool is_plain =
      !linear_.gated && linear_.gate_limit == 0 && linear_.scale == 1 && linear_.precision != DType::f16;
  const bool decodes = linear_.weight.encoding().is_coded() && x_format_ == RowFormat::f32;
  return is_plain && !decodes && rows.count > kMostStreamedRows && columns.first % kernels_.panel_width == 0 &&
         columns.count % kernels_.panel_width == 0;
}

void Projection::run_into(PreparedRows rows, Range columns, Destination destination, int thread) const {
  destination.bias = bias_.empty() ? nullptr : bias_.data() + columns.first;
  destination.activation = linear_.activation;
  Product product = product_for(rows, columns);
  product.destination = destination;
  product.scratch = device_.thread_scratch(thread);
  kernels_.product(product);
}

// Returns where the first row's `columns` begin.
float* Projection::multiply(PreparedRows rows, Range columns, float* block) const {
  Product product = product_for(rows, columns);
  product.out = block;
  product.out_stride = stride_for(rows.count);
  product.scratch = block + rows.count * product.out_stride;
  kernels_.product(product);
  return block + locate(columns).second.first % kernels_.panel_width;
}

void Projection::add_bias_and_scale(float* y, Range columns) const {
  if (!bias_.empty()) kernels_.add(y, bias_.data() + columns.first, y, columns.count);
  if (linear_.precision == DType::f16) kernels_.round_to(DType::f16, y, columns.count);
  if (linear_.scale != 1) kernels_.scale(y, linear_.scale, y, columns.count);
}

void Projection::activate(float* y, float* factors, Range columns) const {
  add_bias_and_scale(y, columns);
  const float limit = linear_.gate_limit;
  if (limit != 0) kernels_.clamp(y, {.low = -HUGE_VALF, .high = limit}, 0, y, columns.count);
  if (linear_.activation != Activation::none) kernels_.activate(linear_.activation, y, y, columns.count);
  if (!linear_.gated) return;
  add_bias_and_scale(factors, partners_of(columns));
  if (limit != 0) kernels_.clamp(factors, {-limit, limit}, 1, factors, columns.count);
  kernels_.multiply(y, factors, y, columns.count);
}

}  // namespace windlass::cpu
