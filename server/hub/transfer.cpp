#include "server/hub/transfer.h"

#include <curl/curl.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "server/hub/curl_transfer.h"
#include "server/support/log.h"
#include "server/support/progress_bar.h"

namespace windlass {
namespace {

bool is_web_page(const Transfer& transfer) { return transfer.content_type().starts_with("text/html"); }

}  // namespace

TransferError not_the_hub(const Remote& remote) {
  return {remote.url + " answered with something else than the hub does, such as a network's sign-in page", 200};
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

RemoteFile fetch_head(const Remote& remote) {
  Transfer transfer(remote);
  transfer.set(CURLOPT_NOBODY, 1L);
  transfer.check(transfer.try_perform({}));
  if (is_web_page(transfer)) throw not_the_hub(remote);
  std::string etag = transfer.header("x-linked-etag");
  if (etag.empty()) etag = transfer.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return {etag, transfer.content_length()};
}

void fetch_file(const Remote& remote, const std::filesystem::path& partial, std::uintmax_t size,
                const std::string& label) {
  constexpr std::uintmax_t kMegabyte = 1'000'000;
  ProgressBar bar(label, size < kMegabyte ? 0 : size, std::to_string((size + kMegabyte / 2) / kMegabyte) + " MB");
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
      if (is_web_page(transfer)) return false;
      bar.show(done += data.size());
      return (file << data).good();
    });
    if (!file.flush()) throw std::runtime_error("cannot write " + partial.string() + "; is the disk full?");
    if (code == CURLE_WRITE_ERROR) throw not_the_hub(remote);
    if (code == CURLE_RANGE_ERROR) std::filesystem::remove(partial);  // so that the next attempt asks for no range
    if (code == CURLE_OK || done == start) return transfer.check(code);
  }
}

}  // namespace windlass
