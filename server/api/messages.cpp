// Anthropic's POST /v1/messages and /v1/messages/count_tokens.
#include "server/api/anthropic_input.h"
#include "server/api/reply_events.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// The three counts of input add up to the prompt. Caching costs nothing, so no token counts as written.
Json usage_object(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.completion_tokens}};
}

class MessageWriter : public BlockResponder {
 public:
  MessageWriter(const Call& call, const ReplyJob& job, ReplySyntax syntax)
      : BlockResponder(call, job, std::move(syntax)),
        context_(call.service.max_model_len()),
        max_tokens_(job.requests.front().max_tokens),
        message_({{"id", "msg_" + call.id},
                  {"type", "message"},
                  {"role", "assistant"},
                  {"model", call.model},
                  {"content", Json::array()},
                  {"stop_reason", nullptr},
                  {"stop_sequence", nullptr}}) {}

 private:
  // The stream opens with the first token, since only then is it known what the cache supplied.
  void notice(const Delta& delta, const Usage& usage) override {
    if (!delta.first) return;
    message_["usage"] = usage_object(usage);
    emit("message_start", {{"message", message_}});
  }

  void begin_block(const Block& block) override {
    if (block.kind == BlockKind::call) {
      block_ = {{"type", "tool_use"}, {"id", new_call_id("toolu_")}, {"name", block.name}, {"input", Json::object()}};
    } else if (block.kind == BlockKind::reasoning) {
      block_ = {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}};
    } else {
      block_ = {{"type", "text"}, {"text", ""}};
    }
    emit("content_block_start", {{"index", index()}, {"content_block", block_}});
  }

  void extend_block(const Block& block, const ReplyEvent& event) override {
    switch (block.kind) {
      case BlockKind::reasoning: return emit_delta("thinking_delta", "thinking", event.text);
      case BlockKind::text: return emit_delta("text_delta", "text", event.text);
      case BlockKind::call: return emit_delta("input_json_delta", "partial_json", event.text);
    }
  }

  void end_block(const Block& block, bool /*is_whole*/) override {
    if (block.kind == BlockKind::call) {
      std::optional<Json> input = try_parse_json(block.text);
      if (input && input->is_object()) block_["input"] = std::move(*input);
    } else if (block.kind == BlockKind::reasoning) {
      const std::string signature = random_id("");  // clients drop a thought that has none
      block_.update({{"thinking", block.text}, {"signature", signature}});
      emit_delta("signature_delta", "signature", signature);
    } else {
      block_["text"] = block.text;
    }
    emit("content_block_stop", {{"index", index()}});
    message_["content"].push_back(std::move(block_));
  }

  const char* stop_reason(const Ending& ending, const Usage& usage) const {
    if (ending.is_cut_short) {
      const bool is_full = usage.prompt_tokens + usage.completion_tokens >= context_;
      return is_full && usage.completion_tokens < max_tokens_ ? "model_context_window_exceeded" : "max_tokens";
    }
    if (ending.calls > 0) return "tool_use";
    return ending.stop_string ? "stop_sequence" : "end_turn";
  }

  const Json& end_reply(const Ending& ending, const Usage& usage) override {
    const std::string reason = stop_reason(ending, usage);
    const Json stop = {{"stop_reason", reason},
                       {"stop_sequence", reason == "stop_sequence" ? Json(*ending.stop_string) : Json()}};
    message_.update(stop);
    message_["usage"] = usage_object(usage);
    emit("message_delta", {{"delta", stop}, {"usage", message_["usage"]}});
    emit("message_stop", Json::object());
    return message_;
  }

  void fail_reply(const ApiError& error) override { emit("error", parse_json(error.body(Dialect::anthropic))); }

  std::size_t index() const { return message_.at("content").size(); }

  void emit_delta(const char* type, const char* key, const std::string& text) {
    if (stream_) emit("content_block_delta", {{"index", index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  int context_;
  int max_tokens_;
  Json message_;
  Json block_;
};

}  // namespace

void messages(const Call& call) {
  const Field& body = call.body;
  body["n"].integer(1, 1);
  body["max_tokens"].json();
  ReplyJob job = read_job(call);
  std::ranges::move(read_stops(body["stop_sequences"]), std::back_inserter(job.text.stops));
  Request& request = job.requests.front();
  read_max_tokens(body["max_tokens"], 1, call, request);
  const std::optional<OutputFormat> format =
      read_output_format(body, body["output_config"]["format"].or_else(body["output_format"]), call.service);

  ChatInput input = read_anthropic_chat(call);
  input.write_prompt(request);
  auto writer = std::make_unique<MessageWriter>(call, job, input.prepare_reply(job, format));
  generate(call, std::move(job), std::move(writer));
}

void count_tokens(const Call& call) {
  call.reply->send({200, dump({{"input_tokens", read_anthropic_chat(call).tokenize().size()}})});
}

}  // namespace windlass
