// Which hosts and files a request's media may come from. By default, none.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "server/media/address.h"
#include "server/media/url.h"

namespace windlass {

class MediaAccess {
 public:
  // A domain is HOST or HOST:PORT, where HOST may be *.NAME or *. Throws std::invalid_argument, naming the flag.
  MediaAccess(const std::vector<std::string>& domains, const std::string& folder);

  bool has_domains() const { return !domains_.empty(); }
  bool has_folder() const { return !folder_.empty(); }

  bool admits(const Url& url) const;
  // What an admitted host resolved to. A name's owner can point it anywhere, so a private address needs its own entry.
  bool admits(const Address& address, const std::string& port) const;
  // `path` is absolute, with no links or dots left.
  bool admits(const std::filesystem::path& path) const;

 private:
  struct Domain {
    std::string host;
    bool is_suffix = false;
    std::string port;  // empty for any

    bool has_port(const std::string& wanted) const { return port.empty() || port == wanted; }
  };
  static Domain read_domain(const std::string& entry);

  std::vector<Domain> domains_;
  std::filesystem::path folder_;
};

}  // namespace windlass
