// One libcurl handle, which keeps its connection between requests.
#pragma once

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/hub/settings.h"
#include "server/hub/transfer.h"

namespace windlass {

class Transfer {
 public:
  // Returns false to abort the transfer.
  using Sink = std::function<bool(std::string_view)>;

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
    if (code != CURLE_HTTP_RETURNED_ERROR) {
      TransferError error(url_ + ": " + curl_easy_strerror(code), 0);
      error.may_pass = std::ranges::count(kPassingFaults, code) > 0;
      throw TransferError(error);
    }
    TransferError error(url_ + " answered " + std::to_string(status()), status());
    error.may_pass = error.status == 408 || error.status == 429 || error.status >= 500;
    error.hub_code = header("x-error-code");
    error.hub_message = header("x-error-message");
    if (curl_off_t wait = 0; !header("retry-after").empty()) {
      curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &wait);
      error.retry_after = std::chrono::seconds(std::max<curl_off_t>(wait, 0));
    }
    throw TransferError(error);
  }

  // Zero if no response arrived.
  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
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

  // Where a redirect that was not followed leads.
  std::optional<std::string> redirect() const {
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    return location == nullptr ? std::nullopt : std::optional<std::string>(location);
  }

  std::string content_type() const {
    const char* type = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_CONTENT_TYPE, &type);
    return type == nullptr ? "" : type;
  }

  std::uintmax_t content_length() const {
    curl_off_t length = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return std::max<curl_off_t>(length, 0);
  }

 private:
  static constexpr std::array kPassingFaults = {
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR,
      CURLE_OPERATION_TIMEDOUT,   CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
      CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
      CURLE_HTTP2_STREAM,         CURLE_RANGE_ERROR};

  std::string url_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace windlass
