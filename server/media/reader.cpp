#include "server/media/reader.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <fstream>

#include "server/hub/curl_transfer.h"
#include "server/media/descriptor.h"
#include "server/support/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 5;
constexpr std::size_t kLongestMediaType = 4096;
constexpr int kMaxListedFrames = 1 << 16;

bool has_scheme(std::string_view url, std::string_view scheme) {
  return to_lower(trim_left(url).substr(0, scheme.size())) == scheme;
}

// Takes either alphabet, with or without padding, and skips whitespace.
std::string decode_base64(std::string_view text) {
  std::string digits(text.size(), '\0');
  char* end = digits.data();
  for (const char letter : text) {
    *end = letter == '-' ? '+' : letter == '_' ? '/' : letter;
    end += static_cast<unsigned char>(letter) > ' ' ? 1 : 0;
  }
  digits.resize(std::string_view(digits.data(), end).find_last_not_of('=') + 1);
  const std::size_t size = digits.size() * 3 / 4;
  digits.append((4 - digits.size() % 4) % 4, 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(digits.data()), static_cast<int>(digits.size())) < 0) {
    throw InvalidInput("its data is not valid base64");
  }
  bytes.resize(size);
  return bytes;
}

// The type may have commas of its own, as in video/webm;codecs=vp8,opus.
std::string_view base64_of(std::string_view url) {
  const std::string head = to_lower(url.substr(0, kLongestMediaType));
  for (std::size_t comma = head.find(','); comma != std::string::npos; comma = head.find(',', comma + 1)) {
    if (trim_right(std::string_view(head).substr(0, comma)).ends_with("base64")) return url.substr(comma + 1);
  }
  throw InvalidInput("it must have the form data:TYPE;base64,DATA");
}

int abort_if_unwanted(void* check_wanted, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  try {
    (*static_cast<std::function<void()>*>(check_wanted))();
    return 0;
  } catch (const std::exception&) {
    return 1;
  }
}

// Judges the very address that is about to be connected to, which a second lookup of the name might not give.
struct SocketGuard {
  const MediaAccess& access;
  const Url& url;
  bool refused = false;

  static curl_socket_t open(void* self, curlsocktype /*purpose*/, curl_sockaddr* to) {
    SocketGuard& guard = *static_cast<SocketGuard*>(self);
    guard.refused = !guard.access.admits(address_of(to->addr), guard.url.port);
    return guard.refused ? CURL_SOCKET_BAD : socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
  }
};

}  // namespace

bool is_remote_url(std::string_view url) { return has_scheme(url, "http:") || has_scheme(url, "https:"); }

std::vector<std::string> read_frame_list(std::string_view url) {
  if (!has_scheme(url, "data:video/jpeg")) return {};
  const std::string_view list = base64_of(url);
  if (std::ranges::count(list, ',') >= kMaxListedFrames) {
    throw InvalidInput("it lists more than " + std::to_string(kMaxListedFrames) + " frames");
  }
  std::vector<std::string> frames = split(list, ',');
  if (frames.size() > 1 && trim(frames.back()).empty()) frames.pop_back();
  for (std::string& frame : frames) frame = decode_base64(frame);
  // The label may be wrong: one file that is no JPEG is taken for a video.
  if (frames.size() == 1 && !frames.front().starts_with("\xFF\xD8")) frames.clear();
  return frames;
}

MediaReader::MediaReader(const MediaAccess& access, const MediaLimits& limits, std::function<void()> check_wanted)
    : access_(access),
      limits_(limits),
      check_wanted_(std::move(check_wanted)),
      bytes_left_(limits.max_media_bytes),
      time_left_(std::chrono::seconds(limits.download_timeout_seconds)) {}

std::string MediaReader::read(std::string_view url) {
  if (has_scheme(url, "data:")) return decode_base64(base64_of(url));
  const bool is_remote = is_remote_url(url);
  if (!is_remote && !has_scheme(url, "file:")) throw InvalidInput("it must be a data:, http:, https: or file: URL");
  if (is_remote ? !access_.has_domains() : !access_.has_folder()) {
    throw InvalidInput(std::string("without ") +
                       (is_remote ? "--allowed-media-domains" : "--allowed-local-media-path") +
                       ", only data: URLs are read; send the file itself, in base64");
  }
  std::optional<Url> parsed = parse_url(std::string(trim(url)));
  if (!parsed) throw InvalidInput(is_remote ? "it is not a valid URL" : "it must have the form file:///FOLDER/NAME");
  return is_remote ? download(std::move(*parsed)) : read_local(*parsed);
}

std::string MediaReader::download(Url url) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    if (!access_.admits(url)) {
      throw InvalidInput((redirects > 0 ? "it redirects to " + url.scheme + "://" : "its host is ") + url.host +
                         (url.has_port ? ':' + url.port : "") + ", which is not among --allowed-media-domains");
    }
    std::string body;
    const std::optional<std::string> location = get(url, body);
    if (!location) return body;
    std::optional<Url> next = parse_url(*location);
    if (!next) throw InvalidInput("it redirects to something that is not a valid URL");
    url = std::move(*next);
  }
  throw InvalidInput("it redirects more than " + std::to_string(kMaxRedirects) + " times");
}

std::optional<std::string> MediaReader::get(const Url& url, std::string& body) {
  SocketGuard guard{access_, url};
  Transfer transfer({url.text});
  transfer.set(CURLOPT_FOLLOWLOCATION, 0L);
  transfer.set(CURLOPT_PROXY, "");  // a proxy would resolve the name itself, past the guard
  transfer.set(CURLOPT_OPENSOCKETFUNCTION, &SocketGuard::open);
  transfer.set(CURLOPT_OPENSOCKETDATA, &guard);
  transfer.set(CURLOPT_NOPROGRESS, 0L);
  transfer.set(CURLOPT_XFERINFOFUNCTION, &abort_if_unwanted);
  transfer.set(CURLOPT_XFERINFODATA, &check_wanted_);
  transfer.set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(limits_.download_timeout_seconds));
  transfer.set(CURLOPT_TIMEOUT_MS, std::max<long>(time_left_.count(), 1));
  transfer.set(CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(bytes_left_));

  const auto start = std::chrono::steady_clock::now();
  const CURLcode code =
      transfer.try_perform([&](std::string_view data) { return body.append(data).size() <= bytes_left_; });
  time_left_ -= std::chrono::ceil<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);

  check_wanted_();
  if (code == CURLE_FILESIZE_EXCEEDED || body.size() > bytes_left_) fail_too_large();
  bytes_left_ -= body.size();
  if (code == CURLE_OPERATION_TIMEDOUT || time_left_.count() < 0) {
    throw InvalidInput("the request's downloads took more than " + std::to_string(limits_.download_timeout_seconds) +
                       " s (--media-timeout)");
  }
  if (code != CURLE_OK && guard.refused) {
    throw InvalidInput(url.host + " has a private address, which must itself be among --allowed-media-domains");
  }
  try {
    transfer.check(code);
  } catch (const TransferError& error) {
    throw InvalidInput(error.what());
  }
  return transfer.redirect();
}

std::string MediaReader::read_local(const Url& url) {
  // Holds on to the file without opening it, so that what is checked is what is read, whatever links change meanwhile.
  const Descriptor file{open(url.path.c_str(), O_PATH | O_CLOEXEC)};
  const fs::path link = "/proc/self/fd/" + std::to_string(file.number);
  // One message for all three, or it would tell which files exist elsewhere.
  if (file.number < 0 || !access_.admits(fs::read_symlink(link)) || !fs::is_regular_file(link)) {
    throw InvalidInput("there is no such file inside --allowed-local-media-path");
  }
  const std::size_t size = fs::file_size(link);
  if (size > bytes_left_) fail_too_large();
  bytes_left_ -= size;
  std::string bytes(size, '\0');
  if (!std::ifstream(link, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    throw InvalidInput("the server cannot read that file");
  }
  return bytes;
}

void MediaReader::fail_too_large() const {
  throw InvalidInput("the request's files together are over the limit of " + std::to_string(limits_.max_media_bytes) +
                     " bytes (--max-media-bytes)");
}

}  // namespace windlass
