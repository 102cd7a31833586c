#include "server/media/url.h"

#include <curl/curl.h>

#include <memory>

#include "server/support/text.h"

namespace windlass {

std::optional<Url> parse_url(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  // Browsers show spaces and accents unescaped, so people paste them that way.
  const std::string escaped = replace_all(text, " ", "%20");
  if (text.find('\0') != std::string::npos ||
      curl_url_set(url.get(), CURLUPART_URL, escaped.c_str(), CURLU_URLENCODE) != CURLUE_OK) {
    return std::nullopt;
  }
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* value = nullptr;
    curl_url_get(url.get(), which, &value, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(value, curl_free);
    return std::string(value == nullptr ? "" : value);
  };
  std::string host = to_lower(part(CURLUPART_HOST));
  if (host.ends_with('.')) host.pop_back();
  return Url{.text = part(CURLUPART_URL),
             .scheme = part(CURLUPART_SCHEME),
             .host = std::move(host),
             .port = part(CURLUPART_PORT, CURLU_DEFAULT_PORT),
             .has_port = !part(CURLUPART_PORT).empty(),
             .path = part(CURLUPART_PATH, CURLU_URLDECODE)};
}

}  // namespace windlass
