// Splits a reply, as it is generated, into reasoning, content and tool calls.
// How the text is cut into pieces never changes the result, and what is not a call to a known tool stays content.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/chat/reply_syntax.h"

namespace windlass {

struct ReplyPiece {
  enum class Kind : std::uint8_t {
    reasoning,
    content,
    call,       // the text is the function's name
    arguments,  // more JSON text of the latest call
  };
  Kind kind;
  std::string text;
};

class ReplyParser {
 public:
  // `syntax` outlives the parser.
  explicit ReplyParser(const ReplySyntax& syntax);

  // With `last`, nothing is held back.
  std::vector<ReplyPiece> add(std::string_view text, bool last);
  // Bytes that it has looked at so far, once for each look.
  std::size_t examined() const { return examined_; }

 private:
  // Follows the nesting of JSON text.
  struct Nesting {
    int depth = 0;
    bool in_string = false;
    bool escaped = false;

    void pass(char letter);
    // Markup outside a string means that the model has left the JSON unfinished.
    bool is_broken_by(char letter) const { return !in_string && letter == '<'; }
  };

  // Each consumes some of `held_`, and returns false once it needs more text.
  using State = bool (ReplyParser::*)();
  bool before_thinking();
  bool in_thinking();
  bool before_answer();
  bool in_first_line();
  bool in_content();
  bool in_call_head();
  bool in_arguments();
  bool in_call_tail();
  bool after_call();

  bool go(State state, std::size_t consumed = 0, bool skip_space = false);
  bool open_call(std::size_t json_start);
  bool is_tool(std::string_view name) const;
  bool take_call(const std::string& json, bool has_arguments);
  void emit(ReplyPiece::Kind kind, std::string_view text);
  bool emit_all_before(ReplyPiece::Kind kind, std::string_view tag);

  const ReplySyntax* syntax_;
  State state_;
  std::string held_;
  std::vector<ReplyPiece> pieces_;
  bool last_ = false;
  bool skip_space_ = false;
  bool awaits_word_ = false;  // more whitespace would change nothing
  std::size_t examined_ = 0;
  int calls_ = 0;
  Nesting nesting_;
  std::size_t json_start_ = 0;
  std::size_t scanned_ = 0;
};

}  // namespace windlass
