// The GGUF container: metadata, and where each tensor lies.
#pragma once

#include <map>

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "model_runner/checkpoint/file.h"
#include "model_runner/gguf/types.h"

namespace windlass::gguf {

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::int64_t offset = 0;
  const Type* type = nullptr;
  TensorShape shape;  // outermost first

  // A vector is a column.
  std::int64_t columns() const { return shape.size() == 1 ? 1 : shape.back(); }
  std::int64_t rows() const { return count_elements(shape) / columns(); }
  std::int64_t row_bytes() const { return columns() / type->block_values * type->block_bytes; }
};

// Whether this is a file that is meant as GGUF, by its name or its first bytes.
bool is_gguf(const std::filesystem::path& path);
// The names of all the parts, given that of any one. Only itself, unless it ends as in -00001-of-00003.gguf.
std::vector<std::string> split_parts(const std::string& name);

// What fails throws CheckpointError, naming the file.
class Container {
 public:
  // Reads the headers of all the parts.
  explicit Container(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  // All but the tokenizer's lists.
  const Config& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  bool has(const std::string& tensor) const { return tensors_.contains(tensor); }
  const StoredTensor& tensor(const std::string& name) const;

  // The tokenizer's lists. Empty if absent.
  std::vector<std::string> strings(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& problem) const { throw CheckpointError(name_ + " " + problem); }

  // Lists stay as they are in the file, since most readers want none of them.
  struct List {
    std::uint32_t type = 0;
    std::uint64_t count = 0;
    std::string bytes;
  };

 private:
  void read_part(const std::filesystem::path& path, bool is_first);

  std::string name_;
  Config metadata_;
  std::map<std::string, List> lists_;
  std::map<std::string, StoredTensor> tensors_;
};

inline std::string architecture_of(const Container& file) {
  return file.metadata().get<std::string>("general.architecture");
}

}  // namespace windlass::gguf
