// HTTP requests to the hub, through libcurl.
#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace windlass {

class TransferError : public std::runtime_error {
 public:
  TransferError(const std::string& message, long status) : std::runtime_error(message), status(status) {}
  long status;  // 0 if the connection failed
};

struct Remote {
  std::string url;
  std::string token;
};

struct RemoteFile {
  std::string etag;
  std::uintmax_t size = 0;  // 0 if the server does not say
};

// Empty if the variable is unset.
std::string environment(const char* name);
std::string url_escape(const std::string& text);

std::string fetch_text(const Remote& remote);
RemoteFile describe(const Remote& remote);
// Continues from what `partial` already holds, again after each cut that followed progress, and shows a progress bar.
void download(const Remote& remote, const std::filesystem::path& partial, std::uintmax_t size,
              const std::string& label);

}  // namespace windlass
