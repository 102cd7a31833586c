#include "server/media/access.h"

#include <algorithm>
#include <stdexcept>

#include "server/support/text.h"

namespace windlass {

MediaAccess::MediaAccess(const std::vector<std::string>& domains, const std::string& folder) {
  for (const std::string& entry : domains) {
    if (!entry.empty()) domains_.push_back(read_domain(entry));
  }
  if (folder.empty()) return;
  if (!std::filesystem::is_directory(folder)) {
    throw std::invalid_argument("--allowed-local-media-path: '" + folder + "' is not a folder");
  }
  folder_ = std::filesystem::canonical(folder);
}

MediaAccess::Domain MediaAccess::read_domain(const std::string& entry) {
  if (entry == "*") return {.is_suffix = true};
  // A pasted https://example.com/ means its host.
  std::string name = contains(entry, "://") ? entry.substr(entry.find("://") + 3) : entry;
  const bool is_suffix = name.starts_with("*.");
  if (is_suffix) name.erase(0, 2);
  if (contains(name, ":") && !name.starts_with('[') && parse_address(name)) name = '[' + name + ']';
  const std::optional<Url> url = parse_url("http://" + name);
  if (!url || url->path != "/" || name.find_first_of("*@?# ") != std::string::npos) {
    throw std::invalid_argument("--allowed-media-domains: '" + entry +
                                "' is not a host; write example.com, *.example.com or 10.0.0.5:9000");
  }
  return {(is_suffix ? "." : "") + url->host, is_suffix, url->has_port ? url->port : ""};
}

bool MediaAccess::admits(const Url& url) const {
  if (url.scheme != "http" && url.scheme != "https") return false;
  return std::ranges::any_of(domains_, [&](const Domain& domain) {
    return domain.has_port(url.port) && (domain.is_suffix ? url.host.ends_with(domain.host) : url.host == domain.host);
  });
}

bool MediaAccess::admits(const Address& address, const std::string& port) const {
  return is_public(address) || std::ranges::any_of(domains_, [&](const Domain& domain) {
           return domain.has_port(port) && parse_address(domain.host) == address;
         });
}

bool MediaAccess::admits(const std::filesystem::path& path) const {
  return has_folder() && std::mismatch(folder_.begin(), folder_.end(), path.begin(), path.end()).first == folder_.end();
}

}  // namespace windlass
