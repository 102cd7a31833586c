#include "server/chat/tool_prompts.h"

#include <algorithm>

#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

bool is_blank(const Json& content) { return content == "" || content.empty(); }

std::string describe(const Json& tools, const ToolFormat& format) {
  std::string text = "You can call these functions:\n";
  for (const Json& tool : tools) text += dump(tool.at("function")) + '\n';
  return text + "\nTo call one, write its name and its arguments in exactly this form:\n" +
         format.write("function_name", {{"argument_name", "value"}}) +
         "\nTo call several, write the calls with nothing between them. "
         "Each result comes back between <tool_response> and </tool_response>. "
         "If no function is needed, answer directly.";
}

// Consecutive results share one user turn, since many templates insist that turns alternate.
void add_result(Json& messages, const Json& result, bool follows_result) {
  if (!follows_result) messages.push_back(text_message("user", ""));
  Json& content = messages.back()["content"];
  append_paragraph(content, "<tool_response>\n", "\n");
  if (result.is_string()) {
    append_text(content, result.get_ref<const std::string&>());
  } else {
    content = as_parts(std::move(content));
    for (const Json& part : result) content.push_back(part);
  }
  append_text(content, "\n</tool_response>");
}

}  // namespace

Json text_message(const char* role, std::string text) { return {{"role", role}, {"content", std::move(text)}}; }

Json take_calls(Json& from) {
  Json calls = from.value("tool_calls", Json::array());
  from.erase("tool_calls");
  return calls;
}

bool is_only_text(const Json& content) {
  return content.is_string() ||
         std::all_of(content.begin(), content.end(), [](const Json& part) { return part.contains("text"); });
}

// A string iterates as a list of one.
std::string text_of(const Json& content) {
  std::vector<std::string> texts;
  for (const Json& part : content) texts.push_back(part.is_string() ? part.get<std::string>() : part.value("text", ""));
  return join(texts, "\n");
}

Json as_parts(Json content) {
  return content.is_string() ? Json::array({Json{{"type", "text"}, {"text", std::move(content)}}}) : content;
}

void append_text(Json& content, std::string_view text) {
  if (content.is_array() && (content.empty() || !content.back().contains("text"))) {
    content.push_back({{"type", "text"}, {"text", ""}});
  }
  (content.is_string() ? content : content.back()["text"]).get_ref<std::string&>() += text;
}

void append_paragraph(Json& content, const std::string& text, const char* separator) {
  append_text(content, is_blank(content) ? text : separator + text);
}

void describe_tools_in_text(Conversation& conversation, const ToolFormat& format) {
  Json messages = Json::array();
  bool follows_result = false;
  for (Json& original : conversation.messages) {
    const bool is_result = original["role"] == "tool";
    std::string calls;
    for (const Json& call : take_calls(original)) {
      const Json& function = call.at("function");
      calls += format.write(function.at("name").get<std::string>(), function.at("arguments"));
    }
    if (!calls.empty()) append_paragraph(original["content"], calls, "\n");
    is_result ? add_result(messages, original["content"], follows_result) : messages.push_back(std::move(original));
    follows_result = is_result;
  }
  if (!conversation.tools.empty()) {
    if (messages[0]["role"] != "system") messages.insert(messages.begin(), text_message("system", ""));
    append_paragraph(messages[0]["content"], describe(conversation.tools, format), "\n\n");
    conversation.tools.clear();
  }
  conversation.messages = std::move(messages);
}

}  // namespace windlass
