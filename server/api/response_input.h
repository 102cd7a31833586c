// The Responses API's spelling of a conversation: a list of items, some of which the server has kept.
#pragma once

#include <deque>

#include "server/api/conversation.h"

namespace windlass {

class ResponseInput {
 public:
  // Recalls what `previous_response_id` and each `item_reference` name.
  explicit ResponseInput(const Call& call);

  std::span<const Field> items() const { return items_; }
  // The result refers into this.
  ChatInput read(Toolset tools) const;
  // What to store once it has its output. Nothing, if the request or the server says so.
  std::optional<StoredResponse> record() const;

 private:
  Field hold(Json json, std::string path) { return Field(&held_.emplace_back(std::move(json)), std::move(path)); }
  void recall_history(const Field& previous);
  [[noreturn]] void fail_gone(const Field& id, const std::string& cure, const char* code) const;

  const Call& call_;
  StoredResponse::Owner owner_;
  std::deque<Json> held_;
  std::vector<Field> items_;
  std::size_t earlier_items_ = 0;
};

}  // namespace windlass
