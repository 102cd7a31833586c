// Recent responses, in memory and bounded in bytes, for `previous_response_id` and `item_reference`. Thread-safe.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/api/workload.h"

namespace windlass {

struct StoredResponse {
  struct Item {
    std::string id;
    std::string json;
  };

  // To anyone else, its ids do not exist.
  struct Owner {
    std::string api_key;
    std::string cache_salt;
    bool operator==(const Owner&) const = default;
  };

  std::string id;
  std::string previous_id;
  Owner owner;
  std::string input;  // a JSON array, without the earlier responses' items
  std::vector<Item> output;
  Workload workload;  // of reading it and those before it; the store counts the bytes
};

class ResponseStore {
 public:
  using Owner = StoredResponse::Owner;
  using Responses = std::vector<std::shared_ptr<const StoredResponse>>;

  explicit ResponseStore(std::size_t capacity) : capacity_(capacity) {}

  bool is_on() const { return capacity_ > 0; }
  // The least recently used make room. False if it cannot be kept whole, with those that it continues.
  bool keep(StoredResponse response);

  // A response and all before it, oldest first. Empty if any has gone.
  Responses history(const std::string& id, const Owner& owner);
  // An output item's JSON.
  std::optional<std::string> item(const std::string& id, const Owner& owner);
  Workload workload_of(const std::string& id) const;

 private:
  using Recency = std::list<std::shared_ptr<const StoredResponse>>;

  std::shared_ptr<const StoredResponse> use(const std::string& id, const Owner& owner);
  Responses use_history(const std::string& id, const Owner& owner);
  void drop_oldest();

  const std::size_t capacity_;
  mutable std::mutex mutex_;
  std::size_t bytes_ = 0;
  Recency recency_;                                           // the latest used first
  std::unordered_map<std::string, Recency::iterator> by_id_;  // of responses, and of their output items
};

}  // namespace windlass
