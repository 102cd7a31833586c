// HTTP requests to the hub, through libcurl.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

namespace windlass {

class TransferError : public std::runtime_error {
 public:
  TransferError(const std::string& message, long status) : std::runtime_error(message), status(status) {}
  long status;            // 0 if the connection failed
  bool may_pass = false;  // the same request could succeed later
  std::optional<std::chrono::seconds> retry_after;
  std::string hub_code;  // X-Error-Code and X-Error-Message
  std::string hub_message;
};

struct Remote {
  std::string url;
  std::string token;
};

struct RemoteFile {
  std::string etag;
  std::uintmax_t size = 0;  // 0 if the server does not say
};

// For a success that is not the hub's answer.
TransferError not_the_hub(const Remote& remote);
std::string url_escape(const std::string& text);

std::string fetch_text(const Remote& remote);
RemoteFile fetch_head(const Remote& remote);
// Continues from what `partial` already holds, again after each cut that followed progress, and shows a progress bar.
void fetch_file(const Remote& remote, const std::filesystem::path& partial, std::uintmax_t size,
                const std::string& label);

}  // namespace windlass
