// Asks the hub about one model: again when that may help, and without a token that the hub rejects.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "server/hub/settings.h"
#include "server/hub/transfer.h"

namespace windlass {

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

// What fails throws std::runtime_error, with the cause in words for the user.
class HubClient {
 public:
  // With no `patience` nothing is tried twice, as suits a caller that has cached files to fall back on.
  HubClient(const HubSettings& settings, std::string name, std::string revision, bool patience);

  Listing list();
  RemoteFile describe(const std::string& commit, const std::string& file);
  void download(const std::string& commit, const std::string& file, const std::filesystem::path& partial,
                std::uintmax_t size);

 private:
  void attempt(const std::string& path, const std::function<void(const Remote&)>& request);
  std::string explain(const TransferError& error) const;

  std::string endpoint_;
  std::string token_;
  std::string name_;
  std::string revision_;
  int retries_;
  bool token_rejected_ = false;
};

}  // namespace windlass
