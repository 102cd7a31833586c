// A batch's input, read a line at a time.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace windlass {

struct RequestLine {
  std::int64_t number = 0;  // as an editor counts
  std::int64_t place = 0;   // among the requests, from 0
  std::string text;         // trimmed, and not empty
  bool is_cut = false;      // it was too long, and this is its opening
};

class RequestFile {
 public:
  // Throws, naming the cause, if the file cannot be read as UTF-8 text.
  RequestFile(std::string path, std::size_t longest_line);

  const std::string& path() const { return path_; }
  // Null at the end. Skips blank lines and byte order marks, and takes any system's line ends.
  const RequestLine* peek();
  // The one that `peek` showed.
  RequestLine take();
  std::int64_t taken() const { return taken_; }

 private:
  bool has_more();
  RequestLine read_line();

  std::string path_;
  std::size_t longest_line_;
  std::ifstream file_;
  std::string buffer_;
  std::string_view unread_;
  std::optional<RequestLine> next_;
  std::int64_t lines_ = 0;
  std::int64_t taken_ = 0;
};

}  // namespace windlass
