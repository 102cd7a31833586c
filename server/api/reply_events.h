// The stream of events that every chat API spells in its own way: a reply is blocks, each begun, extended and ended.
#pragma once

#include "server/api/generation.h"
#include "server/chat/reply_parser.h"

namespace windlass {

enum class BlockKind : std::uint8_t { reasoning, text, call };

struct ReplyEvent {
  enum class Stage : std::uint8_t { begin, extend, end };

  Stage stage;
  BlockKind kind;
  std::string text;        // a call's name as it begins; more of the block, or of a call's arguments, as it extends
  std::size_t tokens = 0;  // how many of the reply's had been read
};

// Reads one choice. Its last block has no event for its end.
class ReplyReader {
 public:
  // Both outlive the reader.
  ReplyReader(const ReplySyntax& syntax, const Tokenizer& tokenizer)
      : parser_(syntax),
        tokenizer_(&tokenizer),
        closing_(syntax.thoughts->closing),
        may_reason_(syntax.thinking != Thinking::never) {}

  std::vector<ReplyEvent> read(const Delta& delta);

  int calls() const { return calls_; }
  // With the tags around the reasoning.
  int reasoning_tokens() const { return has_reasoned_ ? reasoning_tokens_ : 0; }

 private:
  void parse(std::string_view text, bool last, std::vector<ReplyEvent>& events);

  ReplyParser parser_;
  const Tokenizer* tokenizer_;
  std::string_view closing_;  // of a thought
  std::optional<BlockKind> open_;
  std::size_t tokens_ = 0;
  int calls_ = 0;
  int reasoning_tokens_ = 0;
  bool may_reason_;
  bool has_reasoned_ = false;
};

// For the APIs whose reply is one list of blocks, and whose stream is named events. The reply is built the same way
// whether or not it streams.
class BlockResponder : public Responder {
 public:
  BlockResponder(const Call& call, const ReplyJob& job, ReplySyntax syntax)
      : tokenizer_(call.service.tokenizer),
        stream_(job.stream),
        syntax_(std::move(syntax)),
        reader_(syntax_, tokenizer_) {}

  void open(std::string& events) final;
  void add(const Delta& delta, const Usage& usage, std::string& events) final;
  void close(const Usage& usage, std::string& events) final;
  void fail(const ApiError& error, std::string& events) final;
  std::string whole(const std::vector<Delta>& choices, const Usage& usage) final;

 protected:
  struct Block {
    BlockKind kind;
    std::string name;  // a call's
    std::string text;  // so far
  };

  struct Ending {
    bool is_cut_short = false;
    std::optional<std::string> stop_string;
    int calls = 0;
    int reasoning_tokens = 0;
  };

  virtual void begin_stream() {}
  // Comes before the events that `delta` makes.
  virtual void notice(const Delta& delta, const Usage& usage) = 0;
  virtual void begin_block(const Block& block) = 0;
  virtual void extend_block(const Block& block, const ReplyEvent& event) = 0;
  virtual void end_block(const Block& block, bool is_whole) = 0;
  // Returns the whole reply.
  virtual const Json& end_reply(const Ending& ending, const Usage& usage) = 0;
  virtual void fail_reply(const ApiError& error) = 0;

  // Sends an event with this `type`, if the reply streams.
  void emit(const std::string& type, Json event);
  std::string new_call_id(std::string_view prefix) const { return syntax_.new_call_id(prefix); }

  const Tokenizer& tokenizer_;
  const bool stream_;

 private:
  void end_open_block(bool is_whole);
  const Json& end(const Usage& usage);
  void hand_over(std::string& events) { events += std::exchange(events_, {}); }

  ReplySyntax syntax_;
  ReplyReader reader_;
  std::optional<Block> block_;
  Ending ending_;
  std::string events_;
};

}  // namespace windlass
