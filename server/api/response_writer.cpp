#include "server/api/response_writer.h"

#include <ctime>

#include "server/api/choices.h"
#include "server/support/text.h"

namespace windlass {
namespace {

Json usage_object(const Usage& usage, int reasoning_tokens) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

// Requests may nest these as chat completions do, or leave out members that a response must have.
void use_own_forms(Json& response) {
  const auto lift = [](Json& object, const char* key) {
    if (!object.contains(key)) return;
    const Json nested = std::move(object[key]);
    object.erase(key);
    if (nested.is_object()) object.update(nested);
  };
  if (Json& choice = response["tool_choice"]; choice.is_object()) {
    for (const char* key : {"function", "allowed_tools"}) lift(choice, key);
    choice.emplace("type", "function");
    if (choice["type"] == "allowed_tools") choice.emplace("mode", "auto");
  }
  Json& format = response["text"]["format"];
  if (format.is_null()) format = {{"type", "text"}};
  if (format["type"] != "json_schema") return;
  lift(format, "json_schema");
  format.emplace("name", "response");
  format.emplace("schema", Json::object());
}

Json blank_response(const Call& call, const SamplingParams& sampling) {
  Json response = {{"id", "resp_" + call.id}, {"object", "response"},    {"created_at", std::time(nullptr)},
                   {"model", call.model},     {"status", "in_progress"}, {"error", nullptr},
                   {"output", Json::array()}, {"usage", nullptr},        {"incomplete_details", nullptr}};
  const Json echoed = {{"instructions", nullptr},         {"max_output_tokens", nullptr},
                       {"metadata", Json::object()},      {"parallel_tool_calls", true},
                       {"previous_response_id", nullptr}, {"temperature", sampling.temperature},
                       {"top_p", sampling.top_p},         {"top_logprobs", 0},
                       {"text", Json::object()},          {"tool_choice", "auto"},
                       {"truncation", "disabled"}};
  for (const auto& [key, absent] : echoed.items()) {
    response[key] = call.body[key.c_str()] ? call.body[key.c_str()].json() : absent;
  }
  use_own_forms(response);
  return response;
}

class ResponseWriter : public BlockResponder {
 public:
  ResponseWriter(const Call& call, const ReplyJob& job, ReplySyntax syntax, ResponseTools tools,
                 std::optional<StoredResponse> record)
      : BlockResponder(call, job, std::move(syntax)),
        store_(call.service.responses),
        record_(std::move(record)),
        origins_(std::move(tools.origins)),
        has_logprobs_(job.requests.front().sampling.top_logprobs.has_value()),
        response_(blank_response(call, job.requests.front().sampling)) {
    response_["tools"] = std::move(tools.declared);
    response_["store"] = record_.has_value();
    if (record_) response_["id"] = record_->id;
  }

 private:
  void begin_stream() override {
    announce("response.created", {{"response", response_}});
    announce("response.in_progress", {{"response", response_}});
  }

  void notice(const Delta& delta, const Usage& /*usage*/) override {
    if (has_logprobs_) tokens_.insert(tokens_.end(), delta.tokens.begin(), delta.tokens.end());
  }

  Json call_item(const ToolOrigin& tool) const {
    Json item = {{"id", random_id(tool.is_custom ? "ctc_" : "fc_")},
                 {"type", tool.is_custom ? "custom_tool_call" : "function_call"},
                 {"call_id", new_call_id("call_")},
                 {"name", tool.name},
                 {tool.is_custom ? "input" : "arguments", ""}};
    if (!tool.space.empty()) item["namespace"] = tool.space;
    return item;
  }

  void begin_block(const Block& block) override {
    logprobs_ = Json::array();
    if (block.kind == BlockKind::call) {
      item_ = call_item(origins_.at(block.name));
    } else if (block.kind == BlockKind::reasoning) {
      item_ = {{"id", random_id("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}};
    } else {
      item_ = {{"id", random_id("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", Json::array()}};
    }
    item_["status"] = "in_progress";
    announce_item("response.output_item.added");
    if (block.kind != BlockKind::call) announce_part("response.content_part.added", block);
  }

  // Those of the tokens that gave the event's text. Tags, and the blanks around them, lie before a block's first.
  Json take_logprobs(const Block& block, const ReplyEvent& event) {
    Json entries = Json::array();
    if (!has_logprobs_) return entries;
    std::size_t first = std::exchange(tokens_taken_, event.tokens);
    if (block.kind != BlockKind::text) return entries;
    if (block.text.size() == event.text.size()) {
      const std::size_t earliest = std::exchange(first, event.tokens);
      for (std::size_t bytes = 0; first > earliest && bytes < event.text.size();) {
        bytes += tokenizer_.bytes(tokens_[--first].token).size();
      }
    }
    for (; first < event.tokens; ++first) {
      entries.push_back(logprob_entry(tokens_[first], tokenizer_, [this](TokenId id) { return tokenizer_.bytes(id); }));
    }
    logprobs_.insert(logprobs_.end(), entries.begin(), entries.end());
    return entries;
  }

  void extend_block(const Block& block, const ReplyEvent& event) override {
    const Json logprobs = take_logprobs(block, event);
    if (!is_custom_call()) announce_text(block, ".delta", "delta", event.text, logprobs);
  }

  void end_block(const Block& block, bool is_whole) override {
    if (is_custom_call()) {
      const std::string input = custom_input(block.text);
      item_["input"] = input;
      announce_text(block, ".delta", "delta", input, logprobs_);
      announce_text(block, ".done", "input", input, logprobs_);
    } else if (block.kind == BlockKind::call) {
      item_["arguments"] = block.text;
      announce_text(block, ".done", "arguments", block.text, logprobs_);
    } else {
      announce_text(block, ".done", "text", block.text, logprobs_);
      announce_part("response.content_part.done", block);
      item_["content"].push_back(part(block, logprobs_));
    }
    item_["status"] = is_whole ? "completed" : "incomplete";
    announce_item("response.output_item.done");
    if (record_) record_item(block);
    response_["output"].push_back(std::move(item_));
  }

  // Without its logprobs, which no prompt needs.
  void record_item(const Block& block) {
    Json item = item_;
    if (block.kind == BlockKind::text) item["content"] = block.text;
    record_->output.push_back({item_["id"].get<std::string>(), dump(item)});
  }

  const Json& end_reply(const Ending& ending, const Usage& usage) override {
    const std::string status = ending.is_cut_short ? "incomplete" : "completed";
    response_["status"] = status;
    if (ending.is_cut_short) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = usage_object(usage, ending.reasoning_tokens);
    if (record_) response_["store"] = store_.keep(std::move(*record_));
    if (stream_) announce("response." + status, {{"response", response_}});
    return response_;
  }

  void fail_reply(const ApiError& error) override {
    response_.update({{"status", "failed"}, {"store", false}});
    response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
    announce("response.failed", {{"response", response_}});
  }

  bool is_custom_call() const { return item_.contains("input"); }

  void announce(const std::string& type, Json event) {
    event["sequence_number"] = sequence_++;
    emit(type, std::move(event));
  }

  void announce_item(const std::string& type) {
    if (stream_) announce(type, {{"output_index", response_["output"].size()}, {"item", item_}});
  }

  Json place(const Block& block) {
    Json place = {{"item_id", item_["id"]}, {"output_index", response_["output"].size()}};
    if (block.kind != BlockKind::call) place["content_index"] = 0;
    return place;
  }

  void announce_text(const Block& block, const char* stage, const char* key, const std::string& text,
                     const Json& logprobs) {
    if (!stream_) return;
    Json event = place(block);
    event[key] = text;
    std::string type = "response.reasoning_text";
    if (block.kind == BlockKind::text) {
      type = "response.output_text";
      event["logprobs"] = logprobs;
    } else if (block.kind == BlockKind::call) {
      type = is_custom_call() ? "response.custom_tool_call_input" : "response.function_call_arguments";
      event["name"] = item_["name"];
    }
    announce(type + stage, std::move(event));
  }

  static Json part(const Block& block, const Json& logprobs) {
    if (block.kind == BlockKind::reasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", logprobs}};
  }

  void announce_part(const std::string& type, const Block& block) {
    if (!stream_) return;
    Json event = place(block);
    event["part"] = part(block, logprobs_);
    announce(type, std::move(event));
  }

  ResponseStore& store_;
  std::optional<StoredResponse> record_;
  std::map<std::string, ToolOrigin> origins_;
  bool has_logprobs_;
  std::vector<ScoredToken> tokens_;
  std::size_t tokens_taken_ = 0;
  Json response_;
  Json item_;
  Json logprobs_;  // the open item's
  int sequence_ = 0;
};

}  // namespace

std::unique_ptr<Responder> response_writer(const Call& call, const ReplyJob& job, ReplySyntax syntax,
                                           ResponseTools tools, std::optional<StoredResponse> record) {
  return std::make_unique<ResponseWriter>(call, job, std::move(syntax), std::move(tools), std::move(record));
}

}  // namespace windlass
