#include "model_runner/gguf/container.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace windlass::gguf {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMagic = "GGUF";
constexpr std::uint64_t kMaxHeaderBytes = 128 << 20;  // the largest vocabularies take about 16 MB
constexpr std::uint64_t kMaxEntries = 1 << 16;
constexpr std::uint64_t kMaxListItems = 1 << 22;
constexpr std::uint64_t kLongestSetting = 4096;
constexpr std::uint64_t kMaxRank = 4;

enum ValueType : std::uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };
constexpr std::array<std::uint64_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

Json number_at(std::uint32_t type, const char* from) {
  switch (type) {
    case kU8: return load<std::uint8_t>(from);
    case kI8: return load<std::int8_t>(from);
    case kU16: return load<std::uint16_t>(from);
    case kI16: return load<std::int16_t>(from);
    case kU32: return load<std::uint32_t>(from);
    case kI32: return load<std::int32_t>(from);
    case kF32: return load<float>(from);
    case kU64: return load<std::uint64_t>(from);
    case kI64: return load<std::int64_t>(from);
    case kF64: return load<double>(from);
    default: return *from != 0;
  }
}

std::vector<std::string> strings_of(const Container::List& list) {
  std::vector<std::string> strings;
  strings.reserve(list.count);
  for (std::size_t at = 0; at < list.bytes.size(); at += sizeof(std::uint64_t) + strings.back().size())
    strings.emplace_back(list.bytes, at + sizeof(std::uint64_t), load<std::uint64_t>(&list.bytes[at]));
  return strings;
}

Json to_json(const Container::List& list) {
  if (list.type == kString) return strings_of(list);
  Json items = Json::array();
  for (std::size_t at = 0; at < list.bytes.size(); at += kValueBytes[list.type])
    items.push_back(number_at(list.type, &list.bytes[at]));
  return items;
}

// Reads a header from its start. No length is believed until the file has shown that many bytes.
class Header {
 public:
  explicit Header(const File& file) : file_(file), file_size_(file.size()) {}

  std::uint64_t position() const { return position_; }
  [[noreturn]] void refuse(const std::string& problem) const { throw CheckpointError(file_.name() + " " + problem); }

  // Valid until the next call.
  std::string_view take(std::uint64_t size) {
    constexpr std::uint64_t kFirstRead = 1 << 16;
    if (size > file_size_ - position_) refuse("is truncated or corrupt: its header runs past its end");
    if (position_ + size > kMaxHeaderBytes) refuse("is corrupt: its header is too large");
    if (const std::uint64_t had = bytes_.size(); position_ + size > had) {
      bytes_.resize(std::min(file_size_, std::max({position_ + size, 2 * had, kFirstRead})));
      file_.read(had, bytes_.size() - had, &bytes_[had]);
    }
    position_ += size;
    return std::string_view(bytes_).substr(position_ - size, size);
  }

  template <class T>
  T number() {
    return load<T>(&take(sizeof(T)).front());
  }
  std::string_view text() { return take(number<std::uint64_t>()); }

  std::uint64_t count(std::uint64_t most, const std::string& what) {
    const auto count = number<std::uint64_t>();
    if (count > most) refuse("is corrupt: it claims " + std::to_string(count) + " " + what);
    return count;
  }

  std::uint32_t value_type(const std::string& key) {
    const auto type = number<std::uint32_t>();
    if (type >= kValueBytes.size()) refuse("is corrupt: " + key + " has no known type");
    return type;
  }

  Container::List list(const std::string& key) {
    const std::uint32_t type = value_type(key);
    if (type == kArray) refuse("has lists within " + key + ", which is not supported");
    const std::uint64_t items = count(kMaxListItems, "items in " + key);
    const std::uint64_t start = position_;
    take(items * kValueBytes[type]);
    for (std::uint64_t i = 0; type == kString && i < items; ++i) text();
    return {type, items, bytes_.substr(start, position_ - start)};
  }

 private:
  const File& file_;
  std::uint64_t file_size_;
  std::string bytes_;
  std::uint64_t position_ = 0;
};

// A name from the file, as it may appear in a message.
std::string printable(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  std::string text(name.substr(0, kLongest));
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

void read_preamble(Header& header) {
  const std::string magic(header.take(kMagic.size()));
  if (magic == "vers") header.refuse("is a Git LFS pointer, not the weights: run `git lfs pull`");
  if (magic != kMagic) header.refuse("is not a GGUF file");
  const auto version = header.number<std::uint32_t>();
  if (version == 2U << 24 || version == 3U << 24) header.refuse("is big-endian, which is not supported");
  if (version != 2 && version != 3) header.refuse("is GGUF version " + std::to_string(version) + "; 2 and 3 are read");
}

// The offset is still from the start of the data.
StoredTensor read_description(Header& header, const std::string& name, const std::shared_ptr<const File>& file) {
  const auto rank = header.number<std::uint32_t>();
  if (rank == 0 || rank > kMaxRank) header.refuse("is corrupt: " + name + " has " + std::to_string(rank) + " axes");
  StoredTensor tensor{.file = file, .shape = TensorShape(rank)};
  double elements = 1;  // a double cannot wrap round
  for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) {
    *size = static_cast<std::int64_t>(header.count(Config::kMaxSize, "elements along an axis of " + name));
    elements *= static_cast<double>(*size);
  }
  if (elements == 0 || elements > 0x1p48) header.refuse("is corrupt: " + name + " is " + to_string(tensor.shape));
  const auto type = header.number<std::uint32_t>();
  tensor.type = find_type(type);
  if (tensor.type == nullptr) header.refuse("has " + name + " in type " + type_name(type) + ", which is not supported");
  if (tensor.columns() % tensor.type->block_values != 0)
    header.refuse("is corrupt: the rows of " + name + " are not whole blocks of " + tensor.type->name);
  tensor.offset = static_cast<std::int64_t>(header.count(std::uint64_t{1} << 56, "bytes before " + name));
  return tensor;
}

}  // namespace

bool is_gguf(const std::filesystem::path& path) {
  if (!is_regular_file(path)) return false;
  std::string start(kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kMagic || path.extension() == ".gguf";
}

std::vector<std::string> split_parts(const std::string& name) {
  constexpr std::string_view kEnding = "-00000-of-00000.gguf";
  constexpr int kDigits = 5;
  const auto fits = [](char form, char letter) {
    return form == '0' ? letter >= '0' && letter <= '9' : letter == form;
  };
  if (name.size() < kEnding.size() || !std::equal(kEnding.rbegin(), kEnding.rend(), name.rbegin(), fits)) return {name};
  const std::size_t place = name.size() - kEnding.size() + 1;
  std::vector<std::string> parts(std::max(1, std::stoi(name.substr(name.rfind('-') + 1))), name);
  for (std::size_t part = 0; part < parts.size(); ++part)
    parts[part].replace(place, kDigits, std::to_string(100001 + part).substr(1));
  return parts;
}

Container::Container(const std::filesystem::path& path) {
  const std::vector<std::string> parts = split_parts(path);
  name_ = parts.front();
  for (const std::string& part : parts) read_part(part, part == name_);
  const auto expected = metadata_.get<std::int64_t>("split.count", 0);
  if (expected > 1 && expected != std::ssize(parts)) {
    refuse("is one of " + std::to_string(expected) + " parts, whose names must end as in -00001-of-00002.gguf");
  }
}

void Container::read_part(const std::filesystem::path& path, bool is_first) {
  const auto file = std::make_shared<const File>(path);
  Header header(*file);
  read_preamble(header);
  const std::uint64_t tensor_count = header.count(kMaxEntries, "tensors");
  Json settings = Json::object();
  for (std::uint64_t left = header.count(kMaxEntries, "settings"); left > 0; --left) {
    const std::string key = printable(header.text());
    const std::uint32_t type = header.value_type(key);
    if (type != kArray) {
      settings[key] = type == kString ? Json(header.text()) : number_at(type, &header.take(kValueBytes[type]).front());
    } else if (List list = header.list(key); key.starts_with("tokenizer.ggml.") || list.count > kLongestSetting) {
      lists_.emplace(key, std::move(list));
    } else {
      settings[key] = to_json(list);
    }
  }
  const Config metadata = Config::parse(settings.dump(-1, ' ', false, Json::error_handler_t::replace), file->name());
  if (is_first) metadata_ = metadata;

  std::vector<std::pair<std::string, StoredTensor>> described;
  while (described.size() < tensor_count) {
    const std::string name = printable(header.text());
    described.emplace_back(name, read_description(header, name, file));
  }
  const std::int64_t data = round_up(header.position(), metadata.size("general.alignment", 32));
  const std::int64_t file_size = file->size();
  for (auto& [name, tensor] : described) {
    tensor.offset += data;
    if (tensor.offset + tensor.rows() * tensor.row_bytes() > file_size)
      header.refuse("is truncated: " + name + " lies past its end");
    if (!tensors_.emplace(name, tensor).second) header.refuse("has " + name + " twice");
  }
}

const StoredTensor& Container::tensor(const std::string& name) const {
  if (!has(name)) refuse("lacks the tensor " + name);
  return tensors_.at(name);
}

std::vector<std::string> Container::strings(const std::string& key) const {
  if (!lists_.contains(key)) return {};
  if (lists_.at(key).type != kString) refuse("is corrupt: " + key + " must be a list of strings");
  return strings_of(lists_.at(key));
}

std::vector<double> Container::numbers(const std::string& key) const {
  if (!lists_.contains(key)) return {};
  const List& list = lists_.at(key);
  if (list.type == kString || list.type == kBool) refuse("is corrupt: " + key + " must be a list of numbers");
  return to_json(list).get<std::vector<double>>();
}

}  // namespace windlass::gguf
