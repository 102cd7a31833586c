// URLs, read by the same parser that then fetches them, so that a check and a fetch cannot disagree.
#pragma once

#include <optional>
#include <string>

namespace windlass {

struct Url {
  std::string text;    // normalised
  std::string scheme;  // in lower case
  std::string host;    // in lower case, with no final dot
  std::string port;    // the scheme's own, if none is written
  bool has_port = false;
  std::string path;  // with its escapes decoded
};

std::optional<Url> parse_url(const std::string& text);

}  // namespace windlass
