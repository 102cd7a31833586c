#include "model_runner/checkpoint/transposed_source.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

namespace windlass {
namespace {

constexpr std::int64_t kStripColumns = 64;  // stored rows, which are one read

template <std::size_t kSize>
void transpose(const std::byte* from, std::int64_t from_stride, std::int64_t step, std::byte* to,
               std::int64_t to_stride, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + (row * to_stride + column) * kSize, from + (column * from_stride + row * step) * kSize, kSize);
    }
  }
}

struct Band {
  struct Strip {
    std::mutex mutex;
    bool filled = false;
  };

  Band(std::int64_t elements, std::size_t size, std::int64_t strips)
      : bytes(elements * size), strips(strips), unread(elements) {}

  std::vector<std::byte> bytes;
  std::vector<Strip> strips;
  std::atomic<std::size_t> next_strip = 0;
  std::int64_t unread;  // guarded by the source's mutex
};

class TransposedSource final : public WeightSource {
 public:
  TransposedSource(std::shared_ptr<const WeightSource> stored, std::int64_t rows, std::int64_t columns,
                   const Bands& bands)
      : stored_(std::move(stored)),
        size_(size_of(stored_->stored_type())),
        rows_(rows),
        columns_(columns),
        band_rows_(bands.rows),
        step_(bands.interleaved ? rows / bands.rows : 1) {}

  DType stored_type() const override { return stored_->stored_type(); }

  void read(std::int64_t first, std::int64_t count, void* to) const override {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t index = (first + done) / band_elements();
      const std::int64_t within = (first + done) % band_elements();
      const std::int64_t length = std::min(band_elements() - within, count - done);
      const std::shared_ptr<Band> band = claim(index, length);
      fill(*band, index);
      std::memcpy(static_cast<std::byte*>(to) + done * size_, &band->bytes[within * size_], length * size_);
      done += length;
    }
  }

 private:
  std::int64_t band_elements() const { return band_rows_ * columns_; }

  std::shared_ptr<Band> claim(std::int64_t index, std::int64_t elements) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Band>& held = bands_[index];
    if (!held) held = std::make_shared<Band>(band_elements(), size_, ceil_div(columns_, kStripColumns));
    std::shared_ptr<Band> band = held;
    band->unread -= elements;
    if (band->unread <= 0) bands_.erase(index);
    return band;
  }

  // Threads that want the same band share its strips out, and then wait for those that others took.
  void fill(Band& band, std::int64_t index) const {
    for (std::size_t strip = band.next_strip++; strip < band.strips.size(); strip = band.next_strip++) {
      fill_strip(band, index, strip);
    }
    for (std::size_t strip = 0; strip < band.strips.size(); ++strip) fill_strip(band, index, strip);
  }

  void fill_strip(Band& band, std::int64_t index, std::size_t strip) const {
    const std::scoped_lock lock(band.strips[strip].mutex);
    if (band.strips[strip].filled) return;
    const std::int64_t matrix = index * band_rows_ / rows_;
    const std::int64_t first_row = step_ > 1 ? index % step_ : index * band_rows_ % rows_;
    const std::int64_t first_column = static_cast<std::int64_t>(strip) * kStripColumns;
    const std::int64_t columns = std::min(kStripColumns, columns_ - first_column);
    const std::int64_t elements = (columns - 1) * rows_ + (band_rows_ - 1) * step_ + 1;
    std::vector<std::byte> stored(elements * size_);
    stored_->read((matrix * columns_ + first_column) * rows_ + first_row, elements, stored.data());
    const auto turn = size_ == 1 ? transpose<1> : size_ == 2 ? transpose<2> : transpose<4>;
    turn(stored.data(), rows_, step_, &band.bytes[first_column * size_], columns_, band_rows_, columns);
    band.strips[strip].filled = true;
  }

  std::shared_ptr<const WeightSource> stored_;
  std::size_t size_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t band_rows_;
  std::int64_t step_;  // between a band's rows, as stored
  mutable std::mutex mutex_;
  mutable std::map<std::int64_t, std::shared_ptr<Band>> bands_;
};

}  // namespace

std::shared_ptr<const WeightSource> make_transposed_source(std::shared_ptr<const WeightSource> stored,
                                                           std::int64_t rows, std::int64_t columns,
                                                           const Bands& bands) {
  return std::make_shared<TransposedSource>(std::move(stored), rows, columns, bands);
}

}  // namespace windlass
