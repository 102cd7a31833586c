#include "server/api/conversation.h"

#include <algorithm>

#include "server/support/text.h"

namespace windlass {
namespace {

Json text_part(Json text) { return {{"type", "text"}, {"text", std::move(text)}}; }

// A marker that a user typed has been guarded, so every one found here stands for a part.
std::string expand_markers(std::string_view prompt, std::span<const MediaPart> parts,
                           std::span<const std::shared_ptr<const Media>> media, const Field& messages,
                           const Service& service) {
  const std::shared_ptr<const Processor> processor = service.model->processor();
  std::string expanded;
  for (std::size_t index = 0; index < media.size(); ++index) {
    const std::string_view marker = parts[index].is_video ? processor->video_marker() : processor->image_marker();
    const std::size_t found = prompt.find(marker);
    if (found == std::string_view::npos) {
      messages.fail("has an image or video that the chat template leaves out; put each in a user message");
    }
    expanded.append(prompt.substr(0, found)).append(media[index]->prompt_text);
    prompt.remove_prefix(found + marker.size());
  }
  return expanded.append(prompt);
}

}  // namespace

ChatInput::ChatInput(const Call& call, Field messages, Toolset tools)
    : call_(call), messages_(std::move(messages)), tools_(std::move(tools)) {
  const Field& body = call.body;
  body.refuse({"chat_template", "documents", "functions"});
  if (!call.service.chat_template) {
    throw ApiError(400,
                   "This model has no chat template. Use /v1/completions, or start the server with --chat-template.");
  }
  if (body["chat_template_kwargs"]) conversation_.variables = body["chat_template_kwargs"].object();
  if (const Field effort = body["reasoning_effort"].or_else(body["reasoning"]["effort"])) {
    set_variable("reasoning_effort", effort.text());
    set_variable("enable_thinking", effort.text() != "none");
  }
  const bool continues = body["continue_final_message"].flag_or(false);
  conversation_.continue_final_message = continues;
  conversation_.add_generation_prompt = body["add_generation_prompt"].flag_or(!continues);
  if (continues && conversation_.add_generation_prompt) {
    body["continue_final_message"].fail("cannot be combined with 'add_generation_prompt'");
  }
}

void ChatInput::continue_last_message() {
  conversation_.continue_final_message = true;
  conversation_.add_generation_prompt = false;
}

const Json& ChatInput::latest(const char* key) const {
  static const Json kAbsent;
  const Json& messages = conversation_.messages;
  return !messages.empty() && messages.back().contains(key) ? messages.back()[key] : kAbsent;
}

void ChatInput::begin_message(const std::string& role) {
  conversation_.messages.push_back({{"role", role}, {"content", ""}});
}

void ChatInput::join_message(const std::string& role) {
  if (!ends_with_role(role)) begin_message(role);
}

void ChatInput::begin_result(const std::string& call_id) {
  begin_message("tool");
  conversation_.messages.back()["tool_call_id"] = call_id;
}

void ChatInput::add_part(Json part) {
  Json& content = conversation_.messages.back()["content"];
  if (content.is_string()) content = content == "" ? Json::array() : Json::array({text_part(std::move(content))});
  content.push_back(std::move(part));
}

void ChatInput::add_text(const std::string& text) {
  if (text.empty()) return;
  Json& content = conversation_.messages.back()["content"];
  content == "" ? void(content = text) : add_text_part(text);
}

void ChatInput::add_text_part(const std::string& text) { add_part(text_part(text)); }

void ChatInput::add_media(const Field& part, MediaPart media) {
  const std::string kind = media.is_video ? "video" : "image";
  const std::shared_ptr<const Processor> processor = call_.service.model->processor();
  if (!processor || (media.is_video ? processor->video_marker() : processor->image_marker()).empty()) {
    part.fail("is of type " + part["type"].text() + ", and this model takes no " + kind + " input");
  }
  media_.push_back(std::move(media));
  add_part({{"type", kind}});
}

void ChatInput::add_reasoning(const std::string& text) {
  conversation_.messages.back().emplace("reasoning_content", "").first->get_ref<std::string&>() += text;
}

void ChatInput::add_call(const std::string& id, const std::string& name, Json arguments) {
  Json function = {{"name", name}, {"arguments", std::move(arguments)}};
  conversation_.messages.back()["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", std::move(function)}});
}

void ChatInput::write_prompt(Request& request) { write(std::move(conversation_), media_, request); }

std::vector<TokenId> ChatInput::tokenize() {
  may_overflow_ = true;
  Request request;
  write_prompt(request);
  return std::move(request.prompt);
}

void ChatInput::write(Conversation conversation, std::span<const MediaPart> parts, Request& request) {
  const Service& service = call_.service;
  if (conversation.messages.empty()) messages_.fail("must have at least one message");
  conversation.tools = tools_.shown();
  for (const auto& [name, value] : service.chat_template->default_variables().items()) {
    conversation.variables.emplace(name, Json(value));
  }
  const ChatTemplate& chat_template = service.chat_template->variant(!conversation.tools.empty());
  const Json continued = conversation.continue_final_message ? conversation.messages.back() : Json();
  std::string prompt;
  try {
    prompt = chat_template.render(std::move(conversation));
  } catch (const ffi::Error& error) {
    messages_.fail(std::string("does not suit the chat template: ") + error.what());
  }
  syntax_ = chat_template.syntax_after(prompt, continued);
  const bool has_video = std::ranges::any_of(parts, &MediaPart::is_video);
  const std::size_t text_tokens = has_video ? encode_text(messages_, prompt, TextKind::guarded, call_).size() : 0;
  if (has_video) check_prompt_size(messages_, text_tokens, service);
  const std::vector<std::shared_ptr<const Media>> media = prepare_media(call_, messages_, parts, text_tokens);
  call_.check_wanted();
  request.prompt = encode_text(messages_, expand_markers(prompt, parts, media, messages_, service), TextKind::guarded,
                               call_, may_overflow_);
  try {
    request.media = locate_media(request.prompt, media);
  } catch (const InvalidInput& error) {
    messages_.fail(std::string("cannot be used: ") + error.what());
  }
}

ReplySyntax ChatInput::prepare_reply(ReplyJob& job, const std::optional<OutputFormat>& format) const {
  Service& service = call_.service;
  truncate_prompt(call_, job.requests.front());
  check_prompt_size(messages_, job.requests.front().prompt.size(), service);
  ReplySyntax syntax = syntax_;
  tools_.describe(syntax);
  job.text.kept_specials = syntax.parsed_specials(service.tokenizer);
  if (!call_.body["ignore_eos"].flag_or(false)) add_stop_tokens(job.requests.front(), service.turn_ends);

  if (!format && !tools_.needs_grammar()) return syntax;
  ReplyRules rules{.tools = tools_.callable(), .must_call = tools_.must_call()};
  if (format) rules.content = format->grammar;
  const Field source = format && !rules.must_call ? format->source : call_.body["tools"];
  constrain(job, rules, syntax, source, call_);
  return syntax;
}

}  // namespace windlass
