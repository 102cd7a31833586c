// A file of weights. It is read with pread, not mapped: nothing stays resident, and a file that shrinks is an error
// instead of a SIGBUS.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "graph/weight.h"

namespace windlass {

// What fails throws CheckpointError, naming the file.
class File {
 public:
  explicit File(const std::filesystem::path& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& name() const { return name_; }
  std::int64_t size() const;
  void read(std::int64_t offset, std::size_t bytes, void* to) const;

 private:
  [[noreturn]] void fail() const;

  std::string name_;
  int descriptor_;
};

class FileRange final : public WeightSource {
 public:
  FileRange(std::shared_ptr<const File> file, std::int64_t offset, DType type)
      : file_(std::move(file)), offset_(offset), type_(type) {}

  DType stored_type() const override { return type_; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    file_->read(offset_ + first * size_of(type_), count * size_of(type_), to);
  }

 private:
  std::shared_ptr<const File> file_;
  std::int64_t offset_;
  DType type_;
};

}  // namespace windlass
