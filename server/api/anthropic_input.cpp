#include "server/api/anthropic_input.h"

#include "server/support/text.h"

namespace windlass {
namespace {

// Claude Code opens its system prompt with this line, whose end changes with each request and would defeat the prefix
// cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

void read_blocks(const Field& content, ChatInput& input);

void read_image(const Field& block, ChatInput& input) {
  const Field source = block["source"];
  const bool is_base64 = source["type"].one_of({"base64", "url"}) == "base64";
  input.add_media(block, {.url = source[is_base64 ? "data" : "url"], .is_bare_base64 = is_base64});
}

void read_document(const Field& block, ChatInput& input) {
  const Field source = block["source"];
  const std::string& type = source["type"].text();
  if (type != "text" && type != "content") source.fail("is not plain text; send a PDF's text, or its pages as images");
  for (const char* key : {"title", "context"}) {
    if (block[key]) input.add_text(block[key].text() + '\n');
  }
  type == "text" ? input.add_text(source["data"].text()) : read_blocks(source["content"], input);
}

// One that may stand in any message, or in a tool's result.
void read_block(const Field& block, ChatInput& input) {
  refuse_audio(block["type"]);
  if (block["type"].text() != "search_result") refuse_audio(block["source"]["media_type"]);
  const std::string& type = block["type"].one_of({"text", "image", "document", "search_result", "tool_reference"});
  if (type == "text") return input.add_text(block["text"].text());
  if (type == "image") return read_image(block, input);
  if (type == "document") return read_document(block, input);
  if (type == "tool_reference") return input.add_text(block["tool_name"].text());
  input.add_text(block["title"].text() + '\n' + block["source"].text() + '\n');
  read_blocks(block["content"], input);
}

std::vector<Field> blocks_in(const Field& content) {
  if (content && !content.is_list()) content.fail("must be a string or an array of blocks");
  return content.items(kMaxMessages);
}

void read_blocks(const Field& content, ChatInput& input) {
  if (content.is_text()) return input.add_text(content.text());
  for (const Field& block : blocks_in(content)) read_block(block, input);
}

void read_system(const Field& system, ChatInput& input) {
  std::vector<std::string> texts;
  for (const Field& block : system.is_text() ? std::vector{system} : blocks_in(system)) {
    if (!block.is_text()) refuse_audio(block["type"]);
    std::string_view text = (block.is_text() ? block : block["text"]).text();
    if (text.starts_with(kBillingLine)) text = trim_left(text.substr(std::min(text.find('\n'), text.size())));
    if (!text.empty()) texts.emplace_back(text);
  }
  if (texts.empty()) return;
  input.begin_message("system");
  input.add_text(join(texts, "\n\n"));
}

// No template has a place for a result's failure, so its text says so.
void read_result(const Field& block, ChatInput& input) {
  input.begin_result(block["tool_use_id"].text());
  if (block["is_error"].flag_or(false)) input.add_text("The tool failed: ");
  read_blocks(block["content"], input);
}

// What only Anthropic's own servers can read or have done.
bool is_hosted(const std::string& type) {
  return type == "redacted_thinking" || type.ends_with("_tool_use") || type.ends_with("_tool_result");
}

// Neighbours with one role are one turn.
void read_turn(const std::string& role, const Field& content, ChatInput& input) {
  if (!content.is_list() || content.json().empty()) {
    content.json();
    input.join_message(role);
    return read_blocks(content, input);
  }
  for (const Field& block : blocks_in(content)) {
    const std::string& type = block["type"].text();
    if (type == "tool_result" && role == "user") {
      read_result(block, input);
      continue;
    }
    input.join_message(role);
    if (type == "tool_use" && role == "assistant") {
      input.add_call(block["id"].text(), block["name"].text(),
                     block["input"] ? block["input"].object() : Json::object());
    } else if (type == "thinking" && role == "assistant") {
      input.add_reasoning(block["thinking"].text());
    } else if (!is_hosted(type)) {
      read_block(block, input);
    }
  }
}

// A tool with a type of Anthropic's own, such as web search, brings no schema, and is left out.
Toolset read_anthropic_tools(const Field& body) {
  Toolset tools;
  for (const Field& tool : body["tools"].items(kMaxTools)) {
    if (!tool["input_schema"] && tool["type"].text_or("custom") != "custom") continue;
    Json function = {{"name", tool["name"].text()}};
    if (tool["description"]) function["description"] = tool["description"].text();
    function["parameters"] = tool["input_schema"].object();
    if (tool["strict"].flag_or(false)) function["strict"] = true;
    tools.add(std::move(function), tool["name"]);
  }
  const Field choice = body["tool_choice"];
  if (!choice) return tools;
  const std::string& type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type == "any") tools.require_call(choice);
  if (type == "tool") tools.require_one_call_to(choice["name"].text(), choice);
  if (type == "none") tools.hide_all();
  if (choice["disable_parallel_tool_use"].flag_or(false)) tools.forbid_parallel_calls();
  return tools;
}

// Templates have three levels of effort, refuse any other, and differ in their name for the highest.
void read_thinking(const Call& call, ChatInput& input) {
  if (const Field thinking = call.body["thinking"]) {
    input.set_variable("enable_thinking",
                       thinking["type"].one_of({"enabled", "adaptive", "between_tools", "disabled"}) != "disabled");
  }
  if (const Field effort = call.body["output_config"]["effort"]) {
    const char* highest = contains(call.service.chat_template->source(), "xhigh") ? "xhigh" : "high";
    const std::string& level = effort.one_of({"low", "medium", "high", "xhigh", "max"});
    input.set_variable("reasoning_effort", level == "low" || level == "medium" ? level : highest);
  }
}

}  // namespace

ChatInput read_anthropic_chat(const Call& call) {
  const Field messages = call.body["messages"];
  ChatInput input(call, messages, read_anthropic_tools(call.body));
  read_thinking(call, input);
  read_system(call.body["system"], input);
  if (messages.json().empty()) messages.fail("must have at least one message");
  for (const Field& message : messages.items(kMaxMessages)) {
    const std::string& role = message["role"].one_of({"user", "assistant", "system"});
    role == "system" ? read_system(message["content"], input) : read_turn(role, message["content"], input);
  }
  if (input.ends_with_role("assistant") && !input.ends_with_call()) input.continue_last_message();
  return input;
}

}  // namespace windlass
