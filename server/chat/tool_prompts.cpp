#include "server/chat/tool_prompts.h"

namespace windlass {
namespace {

Json message(const char* role, std::string text) { return {{"role", role}, {"content", std::move(text)}}; }

Json take_calls(Json& from) {
  Json calls = from.value("tool_calls", Json::array());
  from.erase("tool_calls");
  return calls;
}

bool is_blank(const Json& content) { return content == "" || content.empty(); }

void append_paragraph(Json& content, const std::string& text, const char* separator) {
  append_text(content, is_blank(content) ? text : separator + text);
}

std::string written_call(const Json& name, const std::string& arguments, ToolFormat format) {
  switch (format) {
    case ToolFormat::named_line: return name.get<std::string>() + '\n' + arguments;
    case ToolFormat::bare_json: return "{\"name\": " + dump(name) + ", \"parameters\": " + arguments + '}';
    case ToolFormat::tagged: break;
  }
  return std::string(kCallOpen) + "\n{\"name\": " + dump(name) + ", \"arguments\": " + arguments + "}\n" +
         std::string(kCallClose);
}

std::string describe(const Json& tools, ToolFormat format) {
  std::string text = "You can call these functions:\n";
  for (const Json& tool : tools) text += dump(tool.at("function")) + '\n';
  return text + "\nTo call one, write its name and its arguments in exactly this form:\n" +
         written_call("function_name", R"({"argument_name": "value"})", format) +
         "\nTo call several, write the calls with nothing between them. "
         "Each result comes back between <tool_response> and </tool_response>. "
         "If no function is needed, answer directly.";
}

// Consecutive results share one user turn, since many templates insist that turns alternate.
void add_result(Json& messages, const Json& result, bool follows_result) {
  if (!follows_result) messages.push_back(message("user", ""));
  Json& content = messages.back()["content"];
  append_paragraph(content, "<tool_response>\n", "\n");
  if (result.is_string()) {
    append_text(content, result.get_ref<const std::string&>());
  } else {
    if (content.is_string()) content = Json::array({Json{{"type", "text"}, {"text", content}}});
    for (const Json& part : result) content.push_back(part);
  }
  append_text(content, "\n</tool_response>");
}

}  // namespace

void append_text(Json& content, std::string_view text) {
  if (content.is_array() && (content.empty() || !content.back().contains("text"))) {
    content.push_back({{"type", "text"}, {"text", ""}});
  }
  (content.is_string() ? content : content.back()["text"]).get_ref<std::string&>() += text;
}

void describe_tools_in_text(Conversation& conversation, ToolFormat format) {
  Json messages = Json::array();
  bool follows_result = false;
  for (Json& original : conversation.messages) {
    const bool is_result = original["role"] == "tool";
    std::string calls;
    for (const Json& call : take_calls(original)) {
      const Json& function = call.at("function");
      if (!calls.empty()) calls += kDescribedCallSeparator;
      calls += written_call(function.at("name"), dump(function.at("arguments")), format);
    }
    if (!calls.empty()) append_paragraph(original["content"], calls, "\n");
    is_result ? add_result(messages, original["content"], follows_result) : messages.push_back(std::move(original));
    follows_result = is_result;
  }
  if (!conversation.tools.empty()) {
    if (messages[0]["role"] != "system") messages.insert(messages.begin(), message("system", ""));
    append_paragraph(messages[0]["content"], describe(conversation.tools, format), "\n\n");
    conversation.tools.clear();
  }
  conversation.messages = std::move(messages);
}

void move_tools_into_messages(Conversation& conversation) {
  Json messages = Json::array();
  if (!conversation.tools.empty()) {
    messages.push_back(message("system", ""));
    messages.back()["tools"] = conversation.tools;
  }
  for (Json& original : conversation.messages) {
    const Json calls = take_calls(original);
    if (original["role"] == "tool") original["role"] = "observation";
    messages.push_back(std::move(original));
    for (const Json& call : calls) {
      messages.push_back(message("assistant", dump(call.at("function").at("arguments"))));
      messages.back()["metadata"] = call.at("function").at("name");
    }
  }
  conversation.messages = std::move(messages);
}

void give_each_call_a_message(Conversation& conversation) {
  Json messages = Json::array();
  for (Json& original : conversation.messages) {
    const Json calls = take_calls(original);
    for (const Json& call : calls) {
      messages.push_back(message("assistant", ""));
      messages.back()["tool_calls"] = Json::array({call});
    }
    if (calls.empty()) messages.push_back(std::move(original));
  }
  conversation.messages = std::move(messages);
}

}  // namespace windlass
