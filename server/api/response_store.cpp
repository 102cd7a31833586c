#include "server/api/response_store.h"

#include <algorithm>

namespace windlass {
namespace {

// An id's copies, and the nodes and allocations around them.
constexpr std::size_t kBytesPerId = 320;

std::size_t bytes_of(const StoredResponse& response) {
  std::size_t bytes = sizeof(response) + kBytesPerId + response.input.capacity() + response.owner.api_key.size() +
                      response.owner.cache_salt.size();
  for (const StoredResponse::Item& item : response.output) bytes += kBytesPerId + item.json.capacity();
  return bytes;
}

}  // namespace

std::shared_ptr<const StoredResponse> ResponseStore::use(const std::string& id, const Owner& owner) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || (*found->second)->owner != owner) return nullptr;
  recency_.splice(recency_.begin(), recency_, found->second);
  return recency_.front();
}

// The oldest is used last, so that a conversation is dropped from its end.
ResponseStore::Responses ResponseStore::use_history(const std::string& id, const Owner& owner) {
  Responses responses;
  for (const std::string* next = &id; !next->empty(); next = &responses.back()->previous_id) {
    responses.push_back(use(*next, owner));
    if (!responses.back() || responses.back()->id != *next) return {};
  }
  std::ranges::reverse(responses);
  return responses;
}

void ResponseStore::drop_oldest() {
  const StoredResponse& oldest = *recency_.back();
  bytes_ -= bytes_of(oldest);
  by_id_.erase(oldest.id);
  for (const StoredResponse::Item& item : oldest.output) by_id_.erase(item.id);
  recency_.pop_back();
}

bool ResponseStore::keep(StoredResponse response) {
  const std::size_t bytes = bytes_of(response);
  const std::lock_guard lock(mutex_);
  const Responses earlier = use_history(response.previous_id, response.owner);
  response.workload.bytes = bytes + (earlier.empty() ? 0 : earlier.back()->workload.bytes);
  if (response.workload.bytes > capacity_ || earlier.empty() != response.previous_id.empty()) return false;

  for (bytes_ += bytes; bytes_ > capacity_;) drop_oldest();
  const auto place = recency_.insert(std::next(recency_.begin(), std::ssize(earlier)),
                                     std::make_shared<const StoredResponse>(std::move(response)));
  by_id_[(*place)->id] = place;
  for (const StoredResponse::Item& item : (*place)->output) by_id_[item.id] = place;
  return true;
}

ResponseStore::Responses ResponseStore::history(const std::string& id, const Owner& owner) {
  const std::lock_guard lock(mutex_);
  return use_history(id, owner);
}

std::optional<std::string> ResponseStore::item(const std::string& id, const Owner& owner) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<const StoredResponse> response = use(id, owner);
  if (!response) return std::nullopt;
  const auto found = std::ranges::find(response->output, id, &StoredResponse::Item::id);
  return found == response->output.end() ? std::nullopt : std::optional(found->json);
}

Workload ResponseStore::workload_of(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? Workload{} : (*found->second)->workload;
}

}  // namespace windlass
