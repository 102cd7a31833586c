#include "model_runner/vision/patches.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/op.h"

namespace windlass {
namespace {

// Of a patch, in patches.
struct Place {
  int slice = 0;
  int row = 0;
  int column = 0;
};

template <class T>
VisionBatch::Input named(const char* name, const std::vector<T>& values) {
  const Bytes bytes = std::as_bytes(std::span(values));
  return {name, {bytes.begin(), bytes.end()}};
}

// From interleaved RGB to three planes, `plane` bytes apart, unless the layout keeps it interleaved.
void copy_patch(const Image& image, const Place& place, const PatchLayout& layout, std::size_t plane, std::byte* to) {
  const std::size_t side = layout.patch;
  const std::size_t stride = std::size_t{3} * image.width;
  const std::uint8_t* line = &image.rgb[side * (place.row * stride + std::size_t{3} * place.column)];
  if (layout.channels_last) {
    for (std::size_t y = 0; y < side; ++y) std::memcpy(to + 3 * side * y, line + stride * y, 3 * side);
    return;
  }
  for (std::size_t y = 0; y < side; ++y, line += stride, to += side) {
    for (std::size_t x = 0; x < side; ++x) {
      to[x] = std::byte{line[3 * x]};
      to[plane + x] = std::byte{line[3 * x + 1]};
      to[2 * plane + x] = std::byte{line[3 * x + 2]};
    }
  }
}

VisionBatch::Input pixels(std::span<const Image> frames, const PatchLayout& layout, std::span<const Place> places) {
  const auto area = static_cast<std::size_t>(layout.patch) * layout.patch;
  const std::size_t plane = area * layout.frames;
  std::vector<std::byte> bytes(places.size() * layout.values_per_patch());
  std::byte* patch = bytes.data();
  for (const Place& place : places) {
    for (int frame = 0; frame < layout.frames; ++frame) {
      const std::size_t index = place.slice * layout.frames + frame;
      std::byte* to = patch + area * frame;
      if (index < frames.size()) {
        copy_patch(frames[index], place, layout, plane, to);
      } else {
        for (int channel = 0; channel < 3; ++channel, to += plane) std::copy_n(to - area, area, to);
      }
    }
    patch += layout.values_per_patch();
  }
  return {port::kPixels, std::move(bytes)};
}

void add_positions(VisionBatch& batch, std::span<const Place> places) {
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> columns;
  for (const Place& place : places) {
    rows.push_back(place.row);
    columns.push_back(place.column);
  }
  batch.inputs.push_back(named(port::kPatchRows, rows));
  batch.inputs.push_back(named(port::kPatchColumns, columns));
  rows.insert(rows.end(), columns.begin(), columns.end());
  batch.inputs.push_back(named(port::kPatchPositions, rows));
}

// The nearer or the further table entry along one axis, with the table's corners on the grid's.
std::pair<int, double> neighbour(int index, int count, int side, bool further) {
  const double at = count > 1 ? static_cast<double>(index) * (side - 1) / (count - 1) : 0;
  const int below = static_cast<int>(at);
  return further ? std::pair{std::min(below + 1, side - 1), at - below} : std::pair{below, 1 - (at - below)};
}

void add_table_inputs(VisionBatch& batch, std::span<const Place> places, int height, int width, int side) {
  for (std::size_t corner = 0; corner < port::kTableRows.size(); ++corner) {
    std::vector<std::int32_t> rows;
    std::vector<float> weights;
    for (const Place& place : places) {
      const auto [row, row_weight] = neighbour(place.row, height, side, corner / 2 == 1);
      const auto [column, column_weight] = neighbour(place.column, width, side, corner % 2 == 1);
      rows.push_back(row * side + column);
      weights.push_back(static_cast<float>(row_weight * column_weight));
    }
    batch.inputs.push_back(named(port::kTableRows[corner], rows));
    batch.inputs.push_back(named(port::kTableWeights[corner], weights));
  }
}

}  // namespace

std::vector<std::vector<int>> cells_by_window(int height, int width, int window) {
  if (window == 0) window = std::max(height, width);
  const std::int64_t across = ceil_div(width, window);
  std::vector<std::vector<int>> windows(ceil_div(height, window) * across);
  for (int cell = 0; cell < height * width; ++cell) {
    windows[cell / width / window * across + cell % width / window].push_back(cell);
  }
  return windows;
}

VisionBatch cut_patches(std::span<const Image> frames, const PatchLayout& layout, int first_row) {
  const int height = frames.front().height / layout.cell_side();
  const int width = frames.front().width / layout.cell_side();
  const int merge = layout.merge;
  const std::vector<std::vector<int>> cells = cells_by_window(height, width, layout.window);

  VisionBatch batch{.frames = ceil_div(std::ssize(frames), layout.frames)};
  std::vector<Place> places;
  std::vector<SegmentRow> windows;
  std::vector<SegmentRow> slices;
  const auto next_segment = [&](std::size_t cell_count) {
    return SegmentRow{static_cast<int>(places.size()), static_cast<int>(cell_count) * layout.patches_per_cell()};
  };
  for (int slice = 0; slice < batch.frames; ++slice) {
    slices.push_back(next_segment(height * width));
    for (const std::vector<int>& window : cells) {
      windows.push_back(next_segment(window.size()));
      for (const int cell : window) {
        batch.rows.push_back(first_row + slice * height * width + cell);
        for (int i = 0; i < layout.patches_per_cell(); ++i) {
          places.push_back({slice, cell / width * merge + i / merge, cell % width * merge + i % merge});
        }
      }
    }
  }

  batch.windows = std::ssize(windows);
  batch.inputs.push_back(pixels(frames, layout, places));
  add_positions(batch, places);
  batch.inputs.push_back(named(port::kWindows, windows));
  batch.inputs.push_back(named(port::kFrames, slices));
  if (layout.table_side != 0) add_table_inputs(batch, places, height * merge, width * merge, layout.table_side);
  return batch;
}

}  // namespace windlass
