// The conversation that every chat API spells in its own way, and the prompt that it becomes.
#pragma once

#include "server/api/media_parts.h"
#include "server/api/options.h"
#include "server/api/toolset.h"
#include "server/chat/chat_template.h"

namespace windlass {

inline constexpr std::size_t kMaxMessages = 1 << 16;

// It refers into the fields that it is given.
class ChatInput {
 public:
  // Reads the call's template settings. `messages` is the field to blame for the prompt.
  ChatInput(const Call& call, Field messages, Toolset tools);

  // Unless the request has set it already.
  void set_variable(const char* name, Json value) { conversation_.variables.emplace(name, std::move(value)); }
  void continue_last_message();

  // `role` is system, user or assistant.
  void begin_message(const std::string& role);
  // Begins one unless the latest has this role.
  void join_message(const std::string& role);
  void begin_result(const std::string& call_id);
  // These add to the latest message. A text that is alone in it stays a string, and a text part never does.
  void add_text(const std::string& text);
  void add_text_part(const std::string& text);
  void add_media(const Field& part, MediaPart media);
  void add_reasoning(const std::string& text);
  void set_reasoning(const std::string& text) { conversation_.messages.back()["reasoning_content"] = text; }
  void add_call(const std::string& id, const std::string& name, Json arguments);
  void set_name(const std::string& name) { conversation_.messages.back()["name"] = name; }

  bool ends_with_role(const std::string& role) const { return latest("role") == role; }
  bool ends_with_text() const { return !latest("content").is_null() && latest("content") != ""; }
  bool ends_with_call() const { return !latest("tool_calls").is_null(); }

  // Each of these renders, decodes media and tokenizes. Call one, once.
  void write_prompt(Request& request);
  // Leaves out as few of the oldest messages as it can. System messages and the user's latest always stay.
  void write_prompt_within(std::size_t tokens, Request& request);
  // The prompt may be longer than the context.
  std::vector<TokenId> tokenize();

  // After writing the prompt: truncates the job's prompt, and constrains its reply as the tools and `format` demand.
  ReplySyntax prepare_reply(ReplyJob& job, const std::optional<OutputFormat>& format) const;

 private:
  const Json& latest(const char* key) const;
  void add_part(Json part);
  void write_prompt_from(std::size_t cut, Request& request);
  void write(Conversation conversation, std::span<const MediaPart> parts, Request& request);

  const Call& call_;
  Field messages_;
  Toolset tools_;
  Conversation conversation_;
  std::vector<MediaPart> media_;
  ReplySyntax syntax_;
  bool may_overflow_ = false;
};

}  // namespace windlass
