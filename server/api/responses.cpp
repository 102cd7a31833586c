// POST /v1/responses. Nothing is stored, so each request carries its whole conversation.
#include <ctime>

#include "server/api/openai_input.h"
#include "server/api/reply_events.h"
#include "server/text.h"

namespace windlass {
namespace {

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

// Each block is an output item.
class ResponseWriter : public BlockResponder {
 public:
  ResponseWriter(const Call& call, const ReplyJob& job, ReplySyntax syntax)
      : BlockResponder(call, job, std::move(syntax)), response_(blank_response(call, job.requests.front().sampling)) {}

 private:
  void begin_stream() override {
    announce("response.created", {{"response", response_}});
    announce("response.in_progress", {{"response", response_}});
  }

  void notice(const Delta& /*delta*/, const Usage& /*usage*/) override {}

  void begin_block(const Block& block) override {
    if (block.kind == BlockKind::call) {
      item_ = {{"id", random_id("fc_")},
               {"type", "function_call"},
               {"call_id", random_id("call_")},
               {"name", block.name},
               {"arguments", ""}};
    } else if (block.kind == BlockKind::reasoning) {
      item_ = {{"id", random_id("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}};
    } else {
      item_ = {{"id", random_id("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", Json::array()}};
    }
    item_["status"] = "in_progress";
    announce_item("response.output_item.added");
    if (block.kind != BlockKind::call) announce_part("response.content_part.added", block);
  }

  void extend_block(const Block& block, const ReplyEvent& event) override {
    announce_text(".delta", "delta", event.text, block);
  }

  void end_block(const Block& block, bool is_whole) override {
    announce_text(".done", block.kind == BlockKind::call ? "arguments" : "text", block.text, block);
    if (block.kind == BlockKind::call) {
      item_["arguments"] = block.text;
    } else {
      announce_part("response.content_part.done", block);
      item_["content"].push_back(part(block));
    }
    item_["status"] = is_whole ? "completed" : "incomplete";
    announce_item("response.output_item.done");
    response_["output"].push_back(std::move(item_));
  }

  const Json& end_reply(const Ending& ending, const Usage& usage) override {
    const std::string status = ending.is_cut_short ? "incomplete" : "completed";
    response_["status"] = status;
    if (ending.is_cut_short) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = usage_object(usage, ending.reasoning_tokens);
    announce("response." + status, {{"response", response_}});
    return response_;
  }

  void fail_reply(const ApiError& error) override {
    response_["status"] = "failed";
    response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
    announce("response.failed", {{"response", response_}});
  }

  void announce(const std::string& type, Json event) {
    event["sequence_number"] = sequence_++;
    emit(type, std::move(event));
  }

  void announce_item(const std::string& type) {
    announce(type, {{"output_index", response_["output"].size()}, {"item", item_}});
  }

  Json place(const Block& block) {
    Json place = {{"item_id", item_["id"]}, {"output_index", response_["output"].size()}};
    if (block.kind != BlockKind::call) place["content_index"] = 0;
    return place;
  }

  void announce_text(const char* stage, const char* key, const std::string& text, const Block& block) {
    Json event = place(block);
    event[key] = text;
    std::string type = "response.reasoning_text";
    if (block.kind == BlockKind::text) {
      type = "response.output_text";
      event["logprobs"] = Json::array();
    } else if (block.kind == BlockKind::call) {
      type = "response.function_call_arguments";
      event["name"] = item_["name"];
    }
    announce(type + stage, std::move(event));
  }

  static Json part(const Block& block) {
    if (block.kind == BlockKind::reasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  }

  void announce_part(const std::string& type, const Block& block) {
    Json event = place(block);
    event["part"] = part(block);
    announce(type, std::move(event));
  }

  Json response_;
  Json item_;
  int sequence_ = 0;
};

void read_item(const Field& item, ChatInput& input) {
  const std::string type =
      item["type"] ? item["type"].one_of({"message", "function_call", "function_call_output", "reasoning"}) : "message";
  if (type == "message") {
    const std::string& role = item["role"].one_of({"system", "developer", "user", "assistant"});
    input.begin_message(template_role(role));
    read_content(item["content"], role == "assistant", input);
  } else if (type == "function_call") {
    input.join_message("assistant");
    input.add_call(item["call_id"].text_or(""), item["name"].text(), read_arguments(item["arguments"]));
  } else if (type == "function_call_output") {
    input.begin_result(item["call_id"].text_or(""));
    read_content(item["output"], false, input);
  }
}

Toolset read_tools(const Field& body) {
  Toolset tools;
  for (const Field& tool : body["tools"].items(kMaxTools)) {
    if (tool["type"]) tool["type"].one_of({"function"});
    tools.add(read_function(function_of(tool)), function_of(tool)["name"]);
  }
  read_tool_choice(body, [](const Field& tool) { return std::set{function_of(tool)["name"].text()}; }, tools);
  return tools;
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

  ChatInput input(call, body["input"], read_tools(body));
  if (body["instructions"]) {
    input.begin_message("system");
    read_content(body["instructions"], false, input);
  }
  if (body["input"].json().is_string()) {
    input.begin_message("user");
    input.add_text(body["input"].text());
  } else {
    for (const Field& item : body["input"].items(kMaxMessages)) read_item(item, input);
  }
  input.write_prompt(request);
  auto writer = std::make_unique<ResponseWriter>(call, job, input.prepare_reply(job, format));
  generate(call, std::move(job), std::move(writer));
}

}  // namespace windlass
