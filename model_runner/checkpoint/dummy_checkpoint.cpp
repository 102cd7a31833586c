// A tensor is a chain of short runs copied from hashed places in one small pool of random values. So it is made as
// fast as memory is written, and any part of it can be read alone.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/scrambled.h"

namespace windlass {
namespace {

constexpr std::int64_t kPoolPlaces = 1 << 16;  // stays in a core's L2 cache
constexpr std::int64_t kRun = 251;             // prime, so that runs do not line up with rows

using Pool = std::vector<std::byte>;

struct Distribution {
  float mean = 0;
  float deviation = 0;

  auto operator<=>(const Distribution&) const = default;
};

// Random attention is nearly an average. It passes on what tokens share and cancels the rest, so at full strength all
// hidden states soon point one way, and all tokens choose the same experts.
constexpr float kQuietAttention = 0.1F;

Distribution distribution_for(const std::string& name, const TensorShape& shape, bool keep_tokens_apart) {
  if (name.ends_with("score_correction_bias")) return {0, 0.002F};  // small beside the gaps between scores
  // Gemma norms attention's output, which undoes any quietness, so its feed-forward is loud instead.
  if (keep_tokens_apart && name.ends_with("post_feedforward_layernorm.weight")) return {1 / kQuietAttention, 0.5F};
  if (shape.empty()) return {name.ends_with("_min") ? -8.0F : 8.0F, 0};        // the bounds of a clamp
  if (keep_tokens_apart && name.ends_with("o_proj.bias")) return {0, 0.001F};  // small beside an embedding
  if (shape.size() == 1) return name.ends_with(".bias") ? Distribution{0, 0.02F} : Distribution{1, 0.05F};
  // Three axes are a stack of matrices, and more are a convolution.
  const auto inputs = shape.begin() + (shape.size() == 3 ? 2 : 1);
  const auto columns = count_elements({inputs, shape.end()});
  const bool ends_mixer = name.ends_with("o_proj.weight") || name.ends_with("linear_attn.out_proj.weight");
  const float gain = keep_tokens_apart && ends_mixer ? kQuietAttention : 1;
  return {0, gain / std::sqrt(static_cast<float>(columns))};
}

// Bell-shaped, as trained weights are: the sum of four uniform draws.
std::shared_ptr<const Pool> make_pool(Distribution distribution, DType type) {
  std::vector<float> values(kPoolPlaces + kRun);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t bits = scrambled(i + 1);
    float sum = 0;
    for (int shift = 0; shift < 64; shift += 16) sum += static_cast<float>(bits >> shift & 0xffff) / 0xffff - 0.5F;
    values[i] = distribution.mean + distribution.deviation * std::sqrt(3.0F) * sum;
  }
  // Every row would share the pool's own mean, which wide matrices would amplify.
  const double excess = std::accumulate(values.begin(), values.end(), 0.0) / values.size() - distribution.mean;
  for (float& value : values) value -= excess;

  auto pool = std::make_shared<Pool>(values.size() * size_of(type));
  convert(values.data(), DType::f32, pool->data(), type, values.size());
  return pool;
}

class RandomTensor final : public WeightSource {
 public:
  RandomTensor(const std::string& name, std::shared_ptr<const Pool> pool, DType type)
      : pool_(std::move(pool)), type_(type) {
    for (const unsigned char letter : name) seed_ = scrambled(seed_ + letter);
  }

  DType stored_type() const override { return type_; }

  void read(std::int64_t first, std::int64_t count, void* to) const override {
    const std::size_t size = size_of(type_);
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t within = (first + done) % kRun;
      const std::int64_t length = std::min(kRun - within, count - done);
      const std::uint64_t place = scrambled(seed_ + (first + done) / kRun) % kPoolPlaces;
      std::memmove(static_cast<std::byte*>(to) + done * size, pool_->data() + (place + within) * size, length * size);
      done += length;
    }
  }

 private:
  std::shared_ptr<const Pool> pool_;
  DType type_;
  std::uint64_t seed_ = 0;
};

class DummyCheckpoint final : public Checkpoint {
 public:
  DummyCheckpoint(DType type, bool keep_tokens_apart) : type_(type), keep_tokens_apart_(keep_tokens_apart) {}

  DType type() const override { return type_; }
  bool has_module(const std::string& /*name*/) const override { return false; }

  std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const override {
    const std::scoped_lock lock(mutex_);
    const Distribution distribution = distribution_for(name, shape, keep_tokens_apart_);
    auto& pool = pools_[distribution];
    if (!pool) pool = make_pool(distribution, type_);
    auto& source = tensors_[name];
    if (!source) source = std::make_shared<RandomTensor>(name, pool, type_);
    return source;
  }

 private:
  DType type_;
  bool keep_tokens_apart_;
  mutable std::mutex mutex_;
  mutable std::map<Distribution, std::shared_ptr<const Pool>> pools_;
  mutable std::map<std::string, std::shared_ptr<const WeightSource>> tensors_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_dummy_checkpoint(DType type, bool keep_tokens_apart) {
  return std::make_unique<DummyCheckpoint>(type, keep_tokens_apart);
}

}  // namespace windlass
