#include "server/batch/request_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "server/support/text.h"

namespace windlass {

RequestFile::RequestFile(std::string path, std::size_t longest_line)
    : path_(std::move(path)), longest_line_(longest_line), buffer_(64 << 10, '\0') {
  if (contains(path_, "://")) throw std::runtime_error(path_ + " is a URL; download it, and name the file");
  file_.open(path_, std::ios::binary);
  if (!file_) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
  has_more();
  const bool has_wide_mark = unread_.starts_with("\xFF\xFE") || unread_.starts_with("\xFE\xFF");
  if (has_wide_mark || unread_.substr(0, 4).find('\0') != std::string_view::npos) {
    throw std::runtime_error(path_ + " is UTF-16, compressed or not text; save it as UTF-8");
  }
}

bool RequestFile::has_more() {
  if (!unread_.empty()) return true;
  file_.read(buffer_.data(), std::ssize(buffer_));
  if (file_.bad()) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
  unread_ = std::string_view(buffer_).substr(0, file_.gcount());
  return !unread_.empty();
}

RequestLine RequestFile::read_line() {
  RequestLine line{.number = ++lines_, .place = taken_};
  while (has_more()) {
    const std::size_t size =
        std::ranges::find_if(unread_, [](char letter) { return letter == '\n' || letter == '\r'; }) - unread_.begin();
    const std::size_t room = longest_line_ - line.text.size();
    line.text += unread_.substr(0, std::min(size, room));
    line.is_cut = line.is_cut || size > room;
    unread_.remove_prefix(size);
    if (unread_.empty()) continue;
    const bool is_return = unread_.front() == '\r';
    unread_.remove_prefix(1);
    if (is_return && has_more() && unread_.front() == '\n') unread_.remove_prefix(1);
    break;
  }
  return line;
}

// Any line may have a byte order mark, since files get joined.
const RequestLine* RequestFile::peek() {
  while (!next_ && has_more()) {
    RequestLine line = read_line();
    line.text = trim(as_unix_text(line.text));
    if (!line.text.empty()) next_ = std::move(line);
  }
  return next_ ? &*next_ : nullptr;
}

RequestLine RequestFile::take() {
  ++taken_;
  return *std::exchange(next_, std::nullopt);
}

}  // namespace windlass
