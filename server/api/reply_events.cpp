#include "server/api/reply_events.h"

namespace windlass {
namespace {

using Stage = ReplyEvent::Stage;

BlockKind block_of(ReplyPiece::Kind kind) {
  if (kind == ReplyPiece::Kind::reasoning) return BlockKind::reasoning;
  return kind == ReplyPiece::Kind::content ? BlockKind::text : BlockKind::call;
}

}  // namespace

// A token at a time, so that each belongs to the same block however the reply is delivered.
std::vector<ReplyEvent> ReplyReader::read(const Delta& delta) {
  std::vector<ReplyEvent> events;
  const std::string_view text = delta.text;
  std::size_t done = 0;
  for (std::size_t index = 0; index < delta.tokens.size(); ++index) {
    ++tokens_;
    const std::size_t start = std::exchange(done, delta.text_ends[index]);
    parse(text.substr(start, done - start), false, events);
    if (open_ && open_ != BlockKind::reasoning) may_reason_ = false;
    if (!may_reason_) continue;
    ++reasoning_tokens_;
    may_reason_ = tokenizer_->bytes(delta.tokens[index].token) != closing_;
  }
  if (delta.finish) parse(text.substr(done), true, events);
  return events;
}

void ReplyReader::parse(std::string_view text, bool last, std::vector<ReplyEvent>& events) {
  for (ReplyPiece& piece : parser_.add(text, last)) {
    const BlockKind kind = block_of(piece.kind);
    const bool names_call = piece.kind == ReplyPiece::Kind::call;
    if (names_call || kind != open_) {
      if (open_) events.push_back({Stage::end, *open_, "", tokens_});
      events.push_back({Stage::begin, kind, names_call ? piece.text : "", tokens_});
      open_ = kind;
    }
    has_reasoned_ = has_reasoned_ || kind == BlockKind::reasoning;
    names_call ? void(++calls_) : events.push_back({Stage::extend, kind, std::move(piece.text), tokens_});
  }
}

void BlockResponder::emit(const std::string& type, Json event) {
  if (!stream_) return;
  event["type"] = type;
  events_.append("event: ").append(type).append("\ndata: ").append(dump(event)).append("\n\n");
}

void BlockResponder::open(std::string& events) {
  begin_stream();
  hand_over(events);
}

void BlockResponder::add(const Delta& delta, const Usage& usage, std::string& events) {
  notice(delta, usage);
  for (const ReplyEvent& event : reader_.read(delta)) {
    switch (event.stage) {
      case Stage::begin: begin_block(block_.emplace(Block{event.kind, event.text, ""})); break;
      case Stage::extend:
        block_->text += event.text;
        extend_block(*block_, event);
        break;
      case Stage::end: end_open_block(true); break;
    }
  }
  ending_.is_cut_short = delta.finish == FinishReason::length;
  if (const auto* stop = std::get_if<std::string>(&delta.stopped_by)) ending_.stop_string = *stop;
  hand_over(events);
}

void BlockResponder::end_open_block(bool is_whole) {
  if (block_) end_block(*block_, is_whole);
  block_.reset();
}

// Clients read a reply's first block without looking, so an empty reply has one too.
const Json& BlockResponder::end(const Usage& usage) {
  if (!block_) begin_block(block_.emplace(Block{BlockKind::text, "", ""}));
  end_open_block(!ending_.is_cut_short);
  ending_.calls = reader_.calls();
  ending_.reasoning_tokens = reader_.reasoning_tokens();
  return end_reply(ending_, usage);
}

void BlockResponder::close(const Usage& usage, std::string& events) {
  end(usage);
  hand_over(events);
}

void BlockResponder::fail(const ApiError& error, std::string& events) {
  end_open_block(false);
  fail_reply(error);
  hand_over(events);
}

std::string BlockResponder::whole(const std::vector<Delta>& choices, const Usage& usage) {
  std::string no_events;
  add(choices.front(), usage, no_events);
  return dump(end(usage));
}

}  // namespace windlass
