// Bounds the memory of pictures: those being decoded at full size, and those prepared and held for the engine.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "model_runner/media.h"

namespace windlass {

// It outlives the media that it counts. Thread-safe.
class MediaMemory {
 public:
  // One request's turn, from its first picture to its last.
  class Turn {
   public:
    explicit Turn(MediaMemory& memory);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    // Waits for a decoder and for room, calling `check_wanted` meanwhile, and counts what `make` gives while it lives.
    std::shared_ptr<const Media> prepare(const std::function<std::shared_ptr<const Media>()>& make,
                                         const std::function<void()>& check_wanted);

   private:
    bool may_begin() const;

    MediaMemory& memory_;
    std::list<std::size_t>::iterator bytes_;
  };

  // The limit can be passed by one picture for each decoder, or by one request that is larger than it.
  MediaMemory(int decoders, std::size_t limit) : free_decoders_(decoders), limit_(limit) {}

  std::size_t held() const;

 private:
  void release(int decoders, std::size_t bytes);

  mutable std::mutex mutex_;
  std::condition_variable freed_;
  int free_decoders_;
  std::size_t limit_;
  std::size_t held_ = 0;
  std::list<std::size_t> turns_;  // the bytes that each has prepared so far, the oldest first
};

}  // namespace windlass
