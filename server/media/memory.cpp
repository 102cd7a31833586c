#include "server/media/memory.h"

#include <numeric>

namespace windlass {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{100};

std::size_t bytes_of(const Media& media) {
  std::size_t bytes = media.prompt_text.size();
  for (const VisionBatch& batch : media.batches) {
    bytes += std::span(batch.rows).size_bytes();
    for (const VisionBatch::Input& input : batch.inputs) bytes += input.bytes.size();
  }
  return bytes;
}

}  // namespace

MediaMemory::Turn::Turn(MediaMemory& memory) : memory_(memory) {
  const std::lock_guard lock(memory_.mutex_);
  bytes_ = memory_.turns_.insert(memory_.turns_.end(), 0);
}

MediaMemory::Turn::~Turn() {
  const std::lock_guard lock(memory_.mutex_);
  memory_.turns_.erase(bytes_);
  memory_.freed_.notify_all();
}

// When half-prepared requests hold all that is held, waiting would free nothing, so the oldest goes on.
bool MediaMemory::Turn::may_begin() const {
  const std::list<std::size_t>& turns = memory_.turns_;
  const bool is_stuck = memory_.held_ <= std::accumulate(turns.begin(), turns.end(), std::size_t{0});
  return memory_.free_decoders_ > 0 && (memory_.held_ < memory_.limit_ || (is_stuck && bytes_ == turns.begin()));
}

std::shared_ptr<const Media> MediaMemory::Turn::prepare(const std::function<std::shared_ptr<const Media>()>& make,
                                                        const std::function<void()>& check_wanted) {
  std::unique_lock lock(memory_.mutex_);
  do {
    check_wanted();
  } while (!memory_.freed_.wait_for(lock, kCheckInterval, [this] { return may_begin(); }));
  --memory_.free_decoders_;
  lock.unlock();

  std::shared_ptr<const Media> media;
  try {
    media = make();
  } catch (...) {
    memory_.release(1, 0);
    throw;
  }
  const std::size_t bytes = bytes_of(*media);
  lock.lock();
  memory_.held_ += bytes;
  *bytes_ += bytes;
  lock.unlock();
  memory_.release(1, 0);
  const Media* counted = media.get();
  return {counted, [&memory = memory_, owner = std::move(media), bytes](const Media*) mutable {
            owner.reset();
            memory.release(0, bytes);
          }};
}

void MediaMemory::release(int decoders, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  free_decoders_ += decoders;
  held_ -= bytes;
  freed_.notify_all();
}

std::size_t MediaMemory::held() const {
  const std::lock_guard lock(mutex_);
  return held_;
}

}  // namespace windlass
