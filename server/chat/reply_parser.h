// Splits a reply, as it is generated, into reasoning, content and tool calls.
// How the text is cut into pieces never changes the result, and what is not a call to a known tool stays content.
#pragma once

#include "server/chat/reply_scanner.h"

namespace windlass {

class ReplyParser {
 public:
  // `syntax` outlives the parser.
  explicit ReplyParser(const ReplySyntax& syntax);

  // With `last`, nothing is held back.
  std::vector<ReplyPiece> add(std::string_view text, bool last);
  // Bytes that it has looked at so far, once for each look.
  std::size_t examined() const { return examined_; }

 private:
  ReplyScanner scan_;
  std::size_t examined_ = 0;
  bool has_begun_ = false;
};

}  // namespace windlass
