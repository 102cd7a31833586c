#include "server/api/response_input.h"

#include "server/api/openai_input.h"
#include "server/api/response_tools.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr int kAnyStoredDepth = 1024;

// Messages and references may leave out their type.
std::string item_type(const Field& item) {
  return item["type"].text_or(item["id"] && !item["role"] ? "item_reference" : "message");
}

// A turn's reasoning, text and calls are separate items, in any order. Only text with no call closes a turn.
void enter_assistants_turn(ChatInput& input) {
  input.ends_with_text() && !input.ends_with_call() ? input.begin_message("assistant")
                                                    : input.join_message("assistant");
}

void read_message_item(const Field& item, ChatInput& input) {
  const std::string& role = item["role"].one_of({"system", "developer", "user", "assistant"});
  role == "assistant" ? enter_assistants_turn(input) : input.begin_message(template_role(role));
  read_content(item["content"], role == "assistant", input);
}

// Clients that keep only summaries send those.
void read_reasoning(const Field& item, ChatInput& input) {
  const bool has_content = !item["content"].items(kMaxMessages).empty();
  std::vector<std::string> texts;
  for (const Field& part : item[has_content ? "content" : "summary"].items(kMaxMessages)) {
    texts.push_back(part["text"].text());
  }
  if (texts.empty()) return;
  enter_assistants_turn(input);
  input.add_reasoning(join(texts, "\n\n"));
}

// What a hosted tool did is left out, as the tool is.
bool says_nothing(const std::string& type) {
  return type.ends_with("_call") || type.ends_with("_output") || type.starts_with("mcp_") || type == "additional_tools";
}

void read_item(const Field& item, ChatInput& input) {
  const std::string type = item_type(item);
  if (type == "message") {
    read_message_item(item, input);
  } else if (type == "reasoning") {
    read_reasoning(item, input);
  } else if (type == "function_call" || type == "custom_tool_call") {
    input.join_message("assistant");
    input.add_call(
        item["call_id"].text_or(""), ToolOrigin::named_in(item).function_name(),
        type == "function_call" ? read_arguments(item["arguments"]) : Json{{kCustomInput, item["input"].text()}});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    input.begin_result(item["call_id"].text_or(""));
    read_content(item["output"], false, input);
  } else if (!says_nothing(type)) {
    refuse_audio(item["type"]);
    item["type"].one_of({"message", "reasoning", "function_call", "function_call_output", "custom_tool_call",
                         "custom_tool_call_output", "item_reference"});
  }
}

}  // namespace

ResponseInput::ResponseInput(const Call& call)
    : call_(call), owner_{call.api_key, call.body["cache_salt"].text_or("")} {
  if (const Field previous = call.body["previous_response_id"]; !previous.text_or("").empty()) recall_history(previous);
  earlier_items_ = items_.size();
  const Field input = call.body["input"];
  if (input.is_text()) {
    items_.push_back(hold({{"role", "user"}, {"content", input.text()}}, input.path()));
    return;
  }
  if (items_.empty()) input.json();
  std::set<std::string> recalled;  // an item that is named twice is still one item
  for (const Field& item : input.items(kMaxMessages)) {
    if (item_type(item) != "item_reference") {
      items_.push_back(item);
    } else if (recalled.insert(item["id"].text()).second) {
      const std::optional<std::string> json = call.service.responses.item(item["id"].text(), owner_);
      if (!json) fail_gone(item["id"], "send the item itself, as clients do when 'store' is false", "item_not_found");
      items_.push_back(hold(parse_json(*json), item.path()));
    }
  }
}

void ResponseInput::recall_history(const Field& previous) {
  const ResponseStore::Responses history = call_.service.responses.history(previous.text(), owner_);
  if (history.empty()) fail_gone(previous, "send the whole conversation as 'input'", "previous_response_not_found");
  for (const auto& response : history) {
    for (Json& item : parse_json(response->input, kAnyStoredDepth))
      items_.push_back(hold(std::move(item), previous.path()));
    for (const StoredResponse::Item& item : response->output)
      items_.push_back(hold(parse_json(item.json), previous.path()));
    if (items_.size() > kMaxMessages) previous.fail("has over " + std::to_string(kMaxMessages) + " items behind it");
  }
}

void ResponseInput::fail_gone(const Field& id, const std::string& cure, const char* code) const {
  const std::string why = call_.service.responses.is_on()
                              ? "this server keeps only recent responses (--response-store-bytes), until it stops, "
                                "and for the API key and 'cache_salt' that made them"
                              : "this server keeps no responses (--response-store-bytes is 0)";
  id.fail("is " + quote(id.text()) + ", which was not found: " + why + ". Instead, " + cure, code);
}

ChatInput ResponseInput::read(Toolset tools) const {
  ChatInput input(call_, call_.body["input"], std::move(tools));
  if (const Field instructions = call_.body["instructions"]) {
    input.begin_message("system");
    read_content(instructions, false, input);
  }
  for (const Field& item : items_) read_item(item, input);
  return input;
}

std::optional<StoredResponse> ResponseInput::record() const {
  if (!call_.body["store"].flag_or(true) || !call_.service.responses.is_on()) return std::nullopt;
  std::vector<std::string> own;
  for (const Field& item : items().subspan(earlier_items_)) own.push_back(dump(item.json()));
  std::string input = '[' + join(own, ",") + ']';
  input.shrink_to_fit();
  return StoredResponse{.id = random_id("resp_"),
                        .previous_id = call_.body["previous_response_id"].text_or(""),
                        .owner = owner_,
                        .input = std::move(input),
                        .workload = {call_.work}};
}

}  // namespace windlass
