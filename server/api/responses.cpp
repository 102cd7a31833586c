// POST /v1/responses. Nothing is stored, so each request carries its whole conversation.
#include <ctime>

#include "server/api/conversation.h"
#include "server/chat/reply_parser.h"
#include "server/text.h"

namespace windlass {
namespace {

using Kind = ReplyPiece::Kind;

Json usage_object(const Usage& usage, int reasoning_tokens) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

Json blank_response(const Call& call, const SamplingParams& sampling) {
  Json response = {
      {"id", "resp_" + call.id}, {"object", "response"}, {"created_at", std::time(nullptr)}, {"model", call.model},
      {"status", "in_progress"}, {"error", nullptr},     {"incomplete_details", nullptr},    {"output", Json::array()},
      {"usage", nullptr},        {"store", false},       {"previous_response_id", nullptr}};
  const Json echoed = {{"instructions", nullptr},
                       {"max_output_tokens", nullptr},
                       {"metadata", Json::object()},
                       {"parallel_tool_calls", true},
                       {"temperature", sampling.temperature},
                       {"top_p", sampling.top_p},
                       {"text", {{"format", {{"type", "text"}}}}},
                       {"tool_choice", "auto"},
                       {"tools", Json::array()}};
  for (const auto& [key, absent] : echoed.items()) {
    response[key] = call.body[key.c_str()] ? call.body[key.c_str()].json() : absent;
  }
  return response;
}

// Builds the response one output item at a time and, if streaming, announces each change.
class ResponseWriter : public Responder {
 public:
  ResponseWriter(const Call& call, const ReplyJob& job, ReplySyntax syntax)
      : tokenizer_(call.service.tokenizer),
        syntax_(std::move(syntax)),
        parser_(syntax_),
        stream_(job.stream),
        response_(blank_response(call, job.requests.front().sampling)) {}

  void open(std::string& events) override {
    emit("response.created", {{"response", response_}}, events);
    emit("response.in_progress", {{"response", response_}}, events);
  }

  void add(const Delta& delta, const Usage& /*usage*/, std::string& events) override {
    for (const ReplyPiece& piece : parser_.add(delta.text, delta.finish.has_value())) {
      has_reasoned_ = has_reasoned_ || piece.kind == Kind::reasoning;
      if (piece.kind == Kind::call || (piece.kind != Kind::arguments && piece.kind != open_)) {
        close_item("completed", events);
        open_item(piece, events);
      }
      if (piece.kind == Kind::call) continue;
      text_ += piece.text;
      emit_text(".delta", "delta", piece.text, events);
    }
    count_reasoning(delta.tokens);
    cut_short_ = delta.finish == FinishReason::length;
  }

  void close(const Usage& usage, std::string& events) override {
    const std::string status = cut_short_ ? "incomplete" : "completed";
    if (!open_) open_item({Kind::content, ""}, events);
    close_item(status, events);
    response_["status"] = status;
    if (cut_short_) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = usage_object(usage, has_reasoned_ ? reasoning_tokens_ : 0);
    emit("response." + status, {{"response", response_}}, events);
  }

  void fail(const ApiError& error, std::string& events) override {
    close_item("incomplete", events);
    response_["status"] = "failed";
    response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
    emit("response.failed", {{"response", response_}}, events);
  }

  std::string whole(const std::vector<Delta>& choices, const Usage& usage) override {
    std::string no_events;
    add(choices.front(), usage, no_events);
    close(usage, no_events);
    return dump(response_);
  }

 private:
  // Counts the tokens up to the one that closes the think block.
  void count_reasoning(const std::vector<ScoredToken>& tokens) {
    for (const ScoredToken& scored : tokens) {
      if (syntax_.thinking == Thinking::never || past_reasoning_) return;
      ++reasoning_tokens_;
      past_reasoning_ = tokenizer_.bytes(scored.token) == kThinkClose;
    }
  }

  void emit(const std::string& type, Json event, std::string& events) {
    if (!stream_) return;
    event["type"] = type;
    event["sequence_number"] = sequence_++;
    events += "event: " + type + "\ndata: " + dump(event) + "\n\n";
  }

  void emit_item(const std::string& type, std::string& events) {
    emit(type, {{"output_index", response_["output"].size()}, {"item", item_}}, events);
  }

  Json place() {
    Json place = {{"item_id", item_["id"]}, {"output_index", response_["output"].size()}};
    if (open_ != Kind::call) place["content_index"] = 0;
    return place;
  }

  void emit_text(const char* stage, const char* key, const std::string& text, std::string& events) {
    Json event = place();
    event[key] = text;
    std::string type = "response.reasoning_text";
    if (open_ == Kind::content) {
      type = "response.output_text";
      event["logprobs"] = Json::array();
    } else if (open_ == Kind::call) {
      type = "response.function_call_arguments";
      event["name"] = item_["name"];
    }
    emit(type + stage, std::move(event), events);
  }

  Json part() const {
    if (open_ == Kind::reasoning) return {{"type", "reasoning_text"}, {"text", text_}};
    return {{"type", "output_text"}, {"text", text_}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  }

  void emit_part(const std::string& type, std::string& events) {
    Json event = place();
    event["part"] = part();
    emit(type, std::move(event), events);
  }

  void open_item(const ReplyPiece& piece, std::string& events) {
    open_ = piece.kind;
    text_.clear();
    if (open_ == Kind::call) {
      item_ = {{"id", random_id("fc_")},
               {"type", "function_call"},
               {"call_id", random_id("call_")},
               {"name", piece.text},
               {"arguments", ""}};
    } else if (open_ == Kind::reasoning) {
      item_ = {{"id", random_id("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}};
    } else {
      item_ = {{"id", random_id("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", Json::array()}};
    }
    item_["status"] = "in_progress";
    emit_item("response.output_item.added", events);
    if (open_ != Kind::call) emit_part("response.content_part.added", events);
  }

  void close_item(const std::string& status, std::string& events) {
    if (!open_) return;
    emit_text(".done", open_ == Kind::call ? "arguments" : "text", text_, events);
    if (open_ == Kind::call) {
      item_["arguments"] = text_;
    } else {
      emit_part("response.content_part.done", events);
      item_["content"].push_back(part());
    }
    item_["status"] = status;
    emit_item("response.output_item.done", events);
    response_["output"].push_back(std::move(item_));
    open_.reset();
  }

  const Tokenizer& tokenizer_;
  ReplySyntax syntax_;
  ReplyParser parser_;
  bool stream_;
  Json response_;
  std::optional<Kind> open_;
  Json item_;
  std::string text_;
  bool has_reasoned_ = false;
  bool cut_short_ = false;
  int reasoning_tokens_ = 0;
  bool past_reasoning_ = false;
  int sequence_ = 0;
};

void read_item(const Field& item, ChatInput& input) {
  const std::string type =
      item["type"] ? item["type"].one_of({"message", "function_call", "function_call_output", "reasoning"}) : "message";
  if (type == "message") {
    input.add_message(item["role"].one_of({"system", "developer", "user", "assistant"}), item["content"]);
  } else if (type == "function_call") {
    input.add_call(item["call_id"], item);
  } else if (type == "function_call_output") {
    input.add_result(item["call_id"], item["output"]);
  }
}

}  // namespace

void responses(const Call& call) {
  const Field& body = call.body;
  for (const char* key : {"previous_response_id", "conversation"}) {
    if (body[key]) body[key].fail("is not supported, since nothing is stored; send the whole conversation as 'input'");
  }
  body.refuse({"background", "prompt"});
  body["n"].integer(1, 1);
  body["top_logprobs"].integer(0, 0);
  ReplyJob job = read_job(call);
  Request& request = job.requests.front();
  read_max_tokens(body["max_output_tokens"], call.service.max_model_len(), call, request);
  const std::optional<OutputFormat> format = read_response_format(body["text"]["format"], call.service);

  ChatInput input(call, body["input"]);
  if (body["instructions"]) input.add_message("system", body["instructions"]);
  if (body["input"].json().is_string()) {
    input.add_message("user", body["input"]);
  } else {
    for (const Field& item : body["input"].items(kMaxMessages)) read_item(item, input);
  }
  input.write_prompt(request);
  auto writer = std::make_unique<ResponseWriter>(call, job, input.prepare_reply(job, format));
  generate(call, std::move(job), std::move(writer));
}

}  // namespace windlass
