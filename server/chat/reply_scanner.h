// The state of a reply that is being parsed, and the steps that every format shares.
#pragma once

#include <any>
#include <optional>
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

// Follows the nesting of JSON text.
struct JsonNesting {
  int depth = 0;
  bool in_string = false;
  bool escaped = false;

  void pass(char letter);
  // Markup outside a string means that the model has left the JSON unfinished.
  bool is_broken_by(char letter) const { return !in_string && letter == '<'; }
};

struct KeyedTags;

struct ReplyScanner {
  // Consumes some of `held`, which is not empty, and returns false once it needs more text.
  using State = bool (*)(ReplyScanner& scan);

  bool go(State next, std::size_t consumed = 0, bool then_skip_space = false);
  // What may be a call begins at `start`. All before it is held until that is known.
  bool open_call(State next, std::size_t start);
  // It was no call, so what has been scanned is text.
  bool abandon_call();
  // More text may yet make `text` open with `tag`.
  bool awaits(std::string_view text, std::string_view tag) const;
  // The one that comes first in `held`, whole or begun at its end. If none does, the first of them.
  std::string_view first_tag(std::initializer_list<std::string_view> tags) const;
  // Where the first of the tags is in `held`. It looks only at what is new since `scanned`.
  std::size_t find_ahead(std::initializer_list<std::string_view> tags);
  bool is_tool(std::string_view name) const;
  bool could_become_tool(std::string_view start) const;
  void emit(ReplyPiece::Kind kind, std::string_view text);
  // True if the tag was found. It then opens `held`, after the whitespace that led to it.
  bool emit_all_before(ReplyPiece::Kind kind, std::string_view tag);

  const ReplySyntax* syntax = nullptr;
  State state = nullptr;
  std::string held;
  std::vector<ReplyPiece> pieces;
  bool last = false;
  bool skip_space = false;
  bool awaits_word = false;  // more whitespace would change nothing
  bool in_thought = false;   // what is being tried as a call lies in a thought
  int calls = 0;
  JsonNesting nesting;
  std::size_t call_start = 0;
  std::size_t scanned = 0;
  std::optional<ReplyPiece::Kind> latest;  // that was emitted
  std::any call;                           // whatever else the format keeps of the call that it is in
  // Of a keyed call: its tags, its tool's schema and its latest key.
  const KeyedTags* keyed_tags = nullptr;
  const Json* parameters = nullptr;
  std::optional<std::string> key;
};

// Adds a byte to the inside of a JSON string.
void append_to_json_string(std::string& json, char letter);

bool before_thinking(ReplyScanner& scan);
bool in_thinking(ReplyScanner& scan);
bool before_answer(ReplyScanner& scan);
// Content, up to the format's opening tag.
bool in_text(ReplyScanner& scan);
bool pass_closing(ReplyScanner& scan);

}  // namespace windlass
