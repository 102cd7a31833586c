// From the URLs in one request to the files that they name. Everything here throws InvalidInput.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "server/media/access.h"
#include "server/media/decode.h"

namespace windlass {

// Whether reading it would wait on another server.
bool is_remote_url(std::string_view url);

// The images of vLLM's data:video/jpeg;base64,A,B,C. None if it is another URL.
std::vector<std::string> read_frame_list(std::string_view url);

class MediaReader {
 public:
  // `check_wanted` is called during a download, and throws to give it up.
  MediaReader(const MediaAccess& access, const MediaLimits& limits, std::function<void()> check_wanted);

  // The type that a URL or a server claims is ignored.
  std::string read(std::string_view url);

 private:
  std::string download(Url url);
  // Returns the URL that the host redirects to, if it does.
  std::optional<std::string> get(const Url& url, std::string& body);
  std::string read_local(const Url& url);
  [[noreturn]] void fail_too_large() const;

  const MediaAccess& access_;
  const MediaLimits& limits_;
  std::function<void()> check_wanted_;
  // Shared by all of the request's URLs, so that many cannot take longer than one.
  std::size_t bytes_left_;
  std::chrono::milliseconds time_left_;
};

}  // namespace windlass
