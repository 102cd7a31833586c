// gpt-oss: a reply is messages, each <|start|>assistant<|channel|>CHANNEL<|message|>BODY<|end|>, of which the prompt
// has begun the first. `analysis` is reasoning, and a message with to=functions.NAME in its header is a call.
#include <algorithm>

#include "server/chat/json_call.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Kind = ReplyPiece::Kind;
using Tags = std::initializer_list<std::string_view>;

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kConstrain = "<|constrain|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kEnd = "<|end|>";
constexpr std::string_view kCall = "<|call|>";
constexpr std::string_view kReturn = "<|return|>";
constexpr std::string_view kNamespace = "functions.";
constexpr std::string_view kFinal = "<|channel|>final<|message|>";
constexpr std::size_t kLongestHeader = 512;

constexpr ThoughtFormat kThoughts{.parser_names = "openai_gptoss",
                                  .opening = "<|channel|>analysis<|message|>",
                                  .closing = kEnd,
                                  .before_answer = "<|start|>assistant"};

bool recognises(const TemplateTraits& traits) {
  return contains(traits.source, kChannel) && contains(traits.source, kMessage);
}

// The template adds a description, and the default of a choice, to a string.
void mend_tool(Json& function) {
  if (!function["description"].is_string()) function["description"] = "";
  if (!function.contains("parameters") || !function["parameters"].contains("properties")) return;
  for (Json& property : function["parameters"]["properties"]) {
    const bool is_choice = property.contains("enum") || property.contains("oneOf");
    if (is_choice && property.contains("default") && !property["default"].is_string()) {
      property["default"] = dump(property["default"]);
    }
  }
}

// The template shows only a message's first call, and takes a result for the latest call's. Before a call it shows
// either reasoning or content.
void adapt(Conversation& conversation, const TemplateTraits& /*traits*/) {
  for (Json& tool : conversation.tools) mend_tool(tool["function"]);
  Json messages = Json::array();
  Json unanswered = Json::array();
  const auto add_call = [&](const Json::iterator& call) {
    if (messages.back()["role"] != "assistant" || messages.back().contains("tool_calls")) {
      messages.push_back(text_message("assistant", ""));
    }
    messages.back()["tool_calls"] = Json::array({std::move(*call)});
    unanswered.erase(call);
  };
  for (Json& message : conversation.messages) {
    const auto answered = std::find_if(unanswered.begin(), unanswered.end(), [&](const Json& call) {
      return call.value("id", "") == message.value("tool_call_id", "");
    });
    const bool is_result = message["role"] == "tool";
    if (is_result && !unanswered.empty()) add_call(answered != unanswered.end() ? answered : unanswered.begin());
    while (!is_result && !unanswered.empty()) add_call(unanswered.begin());
    if (!is_result) unanswered = take_calls(message);
    if (message.contains("reasoning_content")) message["thinking"] = Json(message["reasoning_content"]);
    if (!unanswered.empty() && message.contains("thinking") && message["content"] != "") {
      append_paragraph(message["thinking"], text_of(std::exchange(message["content"], "")), "\n\n");
    }
    messages.push_back(std::move(message));
  }
  while (!unanswered.empty()) add_call(unanswered.begin());
  conversation.messages = std::move(messages);
}

std::string call_header(const std::string& name) {
  return "<|channel|>commentary to=functions." + name + " <|constrain|>json<|message|>";
}

std::string write(const std::string& name, const Json& arguments) { return call_header(name) + dump(arguments); }

std::string_view opening_of(std::string_view text, Tags tags) {
  const auto* found = std::ranges::find_if(tags, [&](std::string_view tag) { return text.starts_with(tag); });
  return found == tags.end() ? "" : *found;
}

std::string_view word_after(std::string_view header, std::string_view tag) {
  const std::size_t found = header.find(tag);
  const std::string_view rest = found == std::string_view::npos ? "" : header.substr(found + tag.size());
  return rest.substr(0, rest.find_first_of(" \t\r\n<{"));
}

// With its <|message|>. Where the model has left that out, the header is its tags and the word after each.
std::string_view header_of(std::string_view text) {
  const std::size_t found = text.find(kMessage);
  if (found < std::min({text.find(kEnd), text.find(kCall), text.find(kReturn)})) {
    return text.substr(0, found + kMessage.size());
  }
  std::string_view rest = text;
  for (std::string_view tag; !(tag = opening_of(rest, {kStart, kChannel, kConstrain, kRecipient})).empty();) {
    rest = trim_left(rest.substr(tag.size() + word_after(rest, tag).size()));
  }
  const std::string_view header = text.substr(0, text.size() - rest.size());
  return contains(header, "<|") ? header : "";
}

bool in_header(ReplyScanner& scan);

template <Kind Body>
bool in_body(ReplyScanner& scan) {
  const std::string_view tag = scan.first_tag({kEnd, kCall, kReturn, kStart, kChannel});
  return scan.emit_all_before(Body, tag) && scan.go(in_header, scan.held.find(tag));
}

// `header` ends at `end` of what is held.
bool open_body(ReplyScanner& scan, std::string_view header, std::size_t end) {
  std::string_view name = word_after(header, kRecipient);
  if (name.starts_with(kNamespace)) name.remove_prefix(kNamespace.size());
  if (!scan.is_tool(name)) {
    const Kind kind = word_after(header, kChannel).starts_with("analysis") ? Kind::reasoning : Kind::content;
    if (scan.latest == kind && !header.empty()) scan.emit(kind, "\n");
    return scan.go(kind == Kind::reasoning ? in_body<Kind::reasoning> : in_body<Kind::content>, end);
  }
  const std::size_t next = scan.held.find_first_not_of(kWhitespace, end);
  scan.awaits_word = next == std::string::npos;
  if (scan.awaits_word && (!scan.last || !header.ends_with(kMessage))) return false;
  scan.emit(Kind::call, name);
  const char first = next == std::string::npos ? '<' : scan.held[next];
  if (first == '{') return open_json_arguments(scan, next, false);
  if (first == '<') scan.emit(Kind::arguments, "{}");
  return scan.go(first == '<' ? in_header : in_body<Kind::arguments>, next);
}

bool in_header(ReplyScanner& scan) {
  const std::string_view text = trim_left(scan.held);
  const std::size_t start = scan.held.size() - text.size();
  const Tags tags = {kEnd, kCall, kReturn, kStart, kChannel, kConstrain, kMessage, kRecipient};
  const std::string_view opening = opening_of(text, tags);
  scan.awaits_word = text.empty();
  if (std::ranges::any_of(tags, [&](std::string_view tag) { return scan.awaits(text, tag); })) return false;
  if (opening.empty()) return scan.go(in_body<Kind::content>);
  if (opening == kEnd || opening == kCall || opening == kReturn)
    return scan.go(in_header, start + opening.size(), true);

  const std::string_view near = text.substr(0, kLongestHeader);
  const bool has_ended = contains(near, kMessage) || contains(near, kEnd);
  if (!has_ended && !scan.last && near.size() < kLongestHeader) return false;
  const std::string_view header = header_of(near);
  return open_body(scan, header, header.empty() ? 0 : start + header.size());
}

// The model stops at <|call|>, so a reply has one call.
CallGrammar grammar(GrammarWriter& writer) {
  const std::string call = writer.any_call([&](const CallableTool& tool) {
    const std::string in_role =
        lark_literal(" to=functions." + tool.name) + writer.tag("<|channel|>commentary json<|message|>");
    const std::string in_channel = writer.tag("<|channel|>commentary to=functions.") + lark_literal(tool.name + ' ') +
                                   writer.tag("<|constrain|>json<|message|>");
    return '(' + in_channel + '|' + in_role + ')' + writer.json_arguments(tool);
  });
  return {call, call + '|' + writer.tag(kFinal) + "TEXT"};
}

}  // namespace

constinit const ToolFormat kHarmony{.parser_names = "openai",
                                    .inner_tags = "<|start|> <|constrain|> <|call|> <|return|>",
                                    .end_tokens = "<|return|> <|call|>",
                                    .before_content = kFinal,
                                    .thoughts = &kThoughts,
                                    .recognises = recognises,
                                    .adapt = adapt,
                                    .write = write,
                                    .at_reply = in_header,
                                    .after_call = in_header,
                                    .grammar = grammar};

}  // namespace windlass
