#include "server/hub/transfer.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>

#include "server/log.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;
// Returns false to abort the transfer.
using Sink = std::function<bool(std::string_view)>;

class Transfer {
 public:
  explicit Transfer(const Remote& remote) : url_(remote.url) {
    set(CURLOPT_URL, remote.url.c_str());
    set(CURLOPT_USERAGENT, "windlass/" WINDLASS_VERSION);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 60L);
    if (!remote.token.empty()) {  // libcurl keeps it from other hosts that a redirect names
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, remote.token.c_str());
    }
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
      if (const std::string bundle = environment(name); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
    }
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  CURLcode try_perform(Sink sink) {
    set(CURLOPT_WRITEDATA, &sink);
    set(
        CURLOPT_WRITEFUNCTION, +[](char* data, std::size_t, std::size_t size, void* target) {
          return (*static_cast<Sink*>(target))({data, size}) ? size : 0;
        });
    return curl_easy_perform(curl_.get());
  }

  void check(CURLcode code) const {
    if (code == CURLE_OK) return;
    if (code != CURLE_HTTP_RETURNED_ERROR) throw TransferError(url_ + ": " + curl_easy_strerror(code), 0);
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    throw TransferError(url_ + " answered " + std::to_string(status), status);
  }

  // From the last response that has it, redirects included.
  std::string header(const char* name) const {
    std::string value;
    for (int response = 0;; ++response) {
      curl_header* found = nullptr;
      const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, response, &found);
      if (code == CURLHE_OK) value = found->value;
      if (code != CURLHE_OK && code != CURLHE_MISSING) return value;
    }
  }

  std::uintmax_t content_length() const {
    curl_off_t length = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return std::max<curl_off_t>(length, 0);
  }

 private:
  std::string url_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

// Redrawn in place on a terminal; a line every few seconds in a log.
class ProgressBar {
 public:
  ProgressBar(std::string label, std::uintmax_t size) : label_(std::move(label)), size_(size) {}

  void show(std::uintmax_t done) {
    constexpr std::uintmax_t kSmallestShown = 1'000'000;
    constexpr int kWidth = 30;
    const auto interval = std::chrono::milliseconds(terminal_ ? 100 : 5000);
    if (size_ < kSmallestShown || (done < size_ && Clock::now() - shown_ < interval)) return;
    shown_ = Clock::now();
    const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(size_));
    const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
    std::fprintf(stderr, "%s [%-*s] %3.0f%% of %.0f MB%c", label_.c_str(), kWidth, bar.c_str(), share * 100,
                 static_cast<double>(size_) / 1e6, terminal_ && done < size_ ? '\r' : '\n');
  }

 private:
  std::string label_;
  std::uintmax_t size_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point shown_;
};

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string url_escape(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  return escaped.get();
}

std::string fetch_text(const Remote& remote) {
  std::string text;
  Transfer transfer(remote);
  transfer.check(transfer.try_perform([&](std::string_view data) { return text += data, true; }));
  return text;
}

RemoteFile describe(const Remote& remote) {
  Transfer transfer(remote);
  transfer.set(CURLOPT_NOBODY, 1L);
  transfer.check(transfer.try_perform({}));
  std::string etag = transfer.header("x-linked-etag");
  if (etag.empty()) etag = transfer.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return {etag, transfer.content_length()};
}

void download(const Remote& remote, const std::filesystem::path& partial, std::uintmax_t size,
              const std::string& label) {
  ProgressBar bar(label, size);
  while (true) {
    std::ofstream file(partial, std::ios::binary | std::ios::app);
    if (!file) throw std::runtime_error("cannot write " + partial.string());
    const std::uintmax_t start = std::filesystem::file_size(partial);
    if (size > 0 && start >= size) return;
    if (start > 0) log_info("Resuming " + label + " at byte " + std::to_string(start));

    std::uintmax_t done = start;
    Transfer transfer(remote);
    transfer.set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(start));
    const CURLcode code = transfer.try_perform([&](std::string_view data) {
      bar.show(done += data.size());
      return file.write(data.data(), std::ssize(data)).good();
    });
    if (!file.flush()) throw std::runtime_error("cannot write " + partial.string() + "; is the disk full?");
    if (code == CURLE_RANGE_ERROR) std::filesystem::remove(partial);  // so that the next attempt asks for no range
    if (code == CURLE_OK || done == start) return transfer.check(code);
  }
}

}  // namespace windlass
