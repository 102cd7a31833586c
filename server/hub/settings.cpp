#include "server/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "server/support/text.h"

namespace windlass {
namespace {

std::string first_of(std::initializer_list<std::string> texts) {
  for (const std::string& text : texts) {
    if (!text.empty()) return text;
  }
  return {};
}

bool is_true(const std::string& text) {
  const std::string word = to_lower(text);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// Of this process's user, if none is named. Empty if there is no such user.
std::string home_of(const std::string& user) {
  if (std::string home = environment("HOME"); user.empty() && !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  user.empty() ? getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found)
               : getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

// A leading ~, $NAME and ${NAME}, which a Compose file or a unit file passes on as they are. What is unknown stays.
std::string expand(std::string path) {
  if (path.starts_with('~')) {
    const std::string user = path.substr(0, path.find('/')).substr(1);
    if (const std::string home = home_of(user); !home.empty()) path.replace(0, user.size() + 1, home);
  }
  for (std::size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const std::size_t braces = path[at + 1] == '{' ? 1 : 0;
    const std::size_t first = at + 1 + braces;
    std::size_t end = first;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const std::string value = environment(path.substr(first, end - first).c_str());
    const bool is_known = !value.empty() && (braces == 0 || path[end] == '}');
    if (is_known) path.replace(at, end + braces - at, value);
    at += is_known ? value.size() : 1;
  }
  return path;
}

// `--hf-token` with no value asks for the stored one.
std::string find_token(const std::string& given, const std::string& home) {
  const bool asked_for = to_lower(given) == "true";
  if (!given.empty() && !asked_for) return to_lower(given) == "false" ? "" : given;
  if (!asked_for && is_true(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
  std::string stored;
  std::ifstream(expand(first_of({environment("HF_TOKEN_PATH"), home + "/token"}))) >> stored;
  const auto variable = [](const char* name) { return std::string(trim(environment(name))); };
  return first_of({variable("HF_TOKEN"), variable("HUGGING_FACE_HUB_TOKEN"), as_unix_text(stored)});
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

HubSettings read_hub_settings(const HubQuery& query) {
  const std::string home =
      first_of({environment("HF_HOME"), first_of({environment("XDG_CACHE_HOME"), "~/.cache"}) + "/huggingface"});
  const std::string cache =
      expand(first_of({query.cache, environment("HF_HUB_CACHE"), environment("HUGGINGFACE_HUB_CACHE"), home + "/hub"}));
  if (cache.starts_with('~')) throw std::runtime_error("there is no home folder for " + cache + "; set HF_HOME");
  const std::string endpoint = first_of({environment("HF_ENDPOINT"), "https://huggingface.co"});
  return {.endpoint = endpoint.ends_with('/') ? endpoint : endpoint + '/',
          .cache = cache,
          .token = find_token(query.token, home),
          .offline = is_true(first_of({environment("HF_HUB_OFFLINE"), environment("TRANSFORMERS_OFFLINE")})),
          .makes_links = !is_true(environment("HF_HUB_DISABLE_SYMLINKS"))};
}

}  // namespace windlass
