// From a request's messages and tools to a prompt, for chat completions and responses alike.
#pragma once

#include "server/api/media_parts.h"
#include "server/api/options.h"
#include "server/chat/chat_template.h"

namespace windlass {

inline constexpr std::size_t kMaxMessages = 1 << 16;

// It refers into the call's body.
class ChatInput {
 public:
  // Reads the call's tools and template settings. `messages` is the field to blame for the prompt.
  ChatInput(const Call& call, Field messages);

  // Reads `messages` in the form of chat completions.
  void read_messages();
  void add_message(const std::string& role, const Field& content);
  // `function` has a name and arguments. The call joins the latest message if that is the assistant's.
  void add_call(const Field& id, const Field& function);
  void add_result(const Field& call_id, const Field& content);

  // Renders, decodes media and tokenizes. Call once.
  void write_prompt(Request& request);
  // After write_prompt: truncates the job's prompt, and constrains its reply as the tools and `format` demand.
  ReplySyntax prepare_reply(ReplyJob& job, const std::optional<OutputFormat>& format) const;

 private:
  void read_tools();
  void read_tool_choice();
  void allow_only(const Field& allowed);
  Json read_part(const Field& part);
  std::string expand_markers(std::string_view prompt, std::span<const std::shared_ptr<const Media>> media) const;

  const Call& call_;
  const ChatTemplate* template_ = nullptr;
  Field messages_;
  Conversation conversation_;
  std::vector<MediaPart> media_;
  std::vector<Field> callable_;  // the functions that the reply may call
  bool must_call_ = false;
  bool is_narrowed_ = false;  // the prompt shows tools that may not be called
  bool parallel_calls_ = true;
  ReplySyntax syntax_;
};

}  // namespace windlass
