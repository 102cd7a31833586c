#include "gpu/program/limits.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "gpu/program/program.h"
#include "graph/build.h"

namespace windlass::gpu {
namespace {

constexpr int kRounds = 5;

// It goes on for a while, since a device that has just freed a model reads more slowly at first.
double best_seconds(Device& device, const std::function<void()>& enqueue) {
  std::vector<double> seconds;
  constexpr double kLeastSeconds = 0.5;
  while (seconds.size() <= kRounds || std::reduce(seconds.begin(), seconds.end()) < kLeastSeconds) {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    device.finish();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return std::ranges::min(seconds);
}

double measure_bandwidth(Device& device) {
  constexpr std::size_t kBytesPerItem = 128;  // READS vectors
  constexpr int kPasses = 4;
  const DeviceTraits& traits = device.traits();
  const std::size_t free = traits.memory_bytes - device.allocated_bytes();
  const std::size_t wanted = std::size_t{traits.is_gpu ? 2048U : 256U} << 20;
  const Buffer data = device.allocate(std::min({wanted, free / 2, traits.max_buffer_bytes}), "measuring bandwidth");
  Kernel& kernel = device.kernel({.file = "probes.cl", .name = "read_memory"});
  const std::size_t group_bytes = kBytesPerItem * group_size(kernel);
  const Grid grid{static_cast<std::int64_t>(data.size() / group_bytes)};
  const double seconds = best_seconds(device, [&] {
    Launches launches;
    for (int pass = 0; pass < kPasses; ++pass) launches.add(kernel, grid, data.region(), data.region());
    launches.submit(device);
  });
  return static_cast<double>(kPasses * grid.x * group_bytes) / seconds;
}

// Zeros draw less power, and so run faster than real data.
class Noise final : public WeightSource {
 public:
  DType stored_type() const override { return DType::bf16; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    std::minstd_rand draw(first + 1);
    std::generate_n(static_cast<std::uint16_t*>(to), count, [&] { return (draw() & 0x807fU) | 0x3c00U; });
  }
};

double measure_arithmetic(Resources& resources) {
  // On a GPU, every unit gets a whole number of the largest tiles.
  const DeviceTraits& traits = resources.device.traits();
  const std::int64_t rows = traits.is_gpu ? 2048 : 128;
  const std::int64_t outputs = std::int64_t{traits.units} * 128;
  const std::int64_t columns = traits.is_gpu ? 8192 : 512;
  const auto noise = [&](std::int64_t count) {
    return Weight("noise", count, columns, {DType::bf16}, std::make_shared<Noise>());
  };
  const Value x = embed(noise(rows), input("rows", {DType::i32, {rows}}));
  const Value y = linear(x, noise(outputs), DType::bf16, DType::bf16);
  const auto program = compile_program(resources, Graph("limits", {{"limits", y, Output::Kind::state}}), {}, [] {});

  std::vector<std::int32_t> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::array inputs{NamedBytes{"rows", std::as_bytes(std::span(ids))}};
  program->enqueue({.inputs = inputs});
  const std::vector<KernelTime> times = resources.device.profile([&] {
    for (int round = 0; round < kRounds; ++round) program->enqueue({.inputs = inputs});
  });
  return 2.0 * kRounds * static_cast<double>(rows * outputs * columns) / times.front().seconds;
}

}  // namespace

DeviceLimits measure_limits(Resources& resources) {
  return {measure_bandwidth(resources.device), measure_arithmetic(resources)};
}

}  // namespace windlass::gpu
