// POST /v1/chat/completions.
#include "server/api/choices.h"
#include "server/api/openai_input.h"
#include "server/api/reply_events.h"
#include "server/support/text.h"

namespace windlass {
namespace {

void append(Json& text, const std::string& more) {
  text.is_string() ? void(text.get_ref<std::string&>() += more) : void(text = more);
}

class ChatResponder : public ChoiceResponder {
 public:
  ChatResponder(const Call& call, const ReplyJob& job, ReplySyntax syntax)
      : ChoiceResponder(call, job, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        syntax_(std::move(syntax)),
        choices_(job.requests.front().choices, Choice{ReplyReader(syntax_, tokenizer_)}),
        logprobs_(job.requests.front().sampling.top_logprobs.has_value()) {}

 private:
  struct Choice {
    ReplyReader reader;
    int calls = 0;
  };

  bool describe(const Delta& delta, Json& described) override {
    Choice& choice = choices_[delta.index];
    Json message = Json::object();
    if (delta.first) message["role"] = "assistant";
    for (const ReplyEvent& event : choice.reader.read(delta)) add_event(event, choice, message);
    // A plain reply has a chunk for every token, text or not, so that clients can time them.
    const bool is_plain = syntax_.tool_names.empty() && syntax_.thinking == Thinking::never;
    if (delta.first || is_plain) message.emplace("content", choice.calls > 0 ? Json() : Json(""));
    const bool has_news = !message.empty() || delta.finish || logprobs_;

    described[stream_ ? "delta" : "message"] = std::move(message);
    described["logprobs"] = logprobs_ ? logprobs(delta) : Json();
    if (delta.finish == FinishReason::stop && choice.calls > 0) described["finish_reason"] = "tool_calls";
    return has_news;
  }

  void describe_envelope(const Delta& delta, Json& envelope) override { describe_prompt(delta, envelope); }

  void add_event(const ReplyEvent& event, Choice& choice, Json& message) const {
    if (event.stage == ReplyEvent::Stage::begin && event.kind == BlockKind::call) {
      Json call = {{"id", syntax_.new_call_id("call_")}, {"type", "function"}};
      call["function"] = {{"name", event.text}, {"arguments", ""}};
      if (stream_) call["index"] = choice.calls;
      ++choice.calls;
      message["tool_calls"].push_back(std::move(call));
    }
    if (event.stage != ReplyEvent::Stage::extend) return;
    switch (event.kind) {
      case BlockKind::text: return append(message["content"], event.text);
      case BlockKind::reasoning:
        append(message["reasoning"], event.text);
        return append(message["reasoning_content"], event.text);
      case BlockKind::call:
        Json& calls = message["tool_calls"];
        if (calls.empty()) calls.push_back(Json{{"index", choice.calls - 1}});
        return append(calls.back()["function"]["arguments"], event.text);
    }
  }

  Json logprobs(const Delta& delta) const {
    Json entries = Json::array();
    for (const ScoredToken& scored : delta.tokens) {
      entries.push_back(logprob_entry(scored, tokenizer_, [this](TokenId token) { return token_name(token); }));
    }
    return {{"content", std::move(entries)}};
  }

  ReplySyntax syntax_;
  std::vector<Choice> choices_;
  bool logprobs_;
};

std::optional<int> read_top_logprobs(const Field& body) {
  const int count = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].flag_or(false)) return count;
  if (count > 0) body["top_logprobs"].fail("needs 'logprobs' to be true");
  return std::nullopt;
}

// It only speeds the reply, so what lies past the context is left out.
std::vector<TokenId> read_prediction(const Field& content, const Service& service) {
  std::string text = content.is_text() ? content.text() : "";
  for (const Field& part : content.is_text() ? std::vector<Field>() : content.items()) text += part["text"].text();
  if (text.empty() || !service.tokenizer.exists()) return {};
  std::vector<TokenId> tokens = service.tokenizer.encode_start(text, service.max_model_len());
  std::erase_if(tokens, [&](TokenId token) { return token >= service.info().vocabulary; });
  return tokens;
}

}  // namespace

void chat_completions(const Call& call) {
  const Field& body = call.body;
  body.refuse({"echo", "audio", "web_search_options"});
  for (const Field& modality : body["modalities"].items()) refuse_audio(modality);
  ReplyJob job = read_job(call);
  Request& request = job.requests.front();
  request.sampling.top_logprobs = read_top_logprobs(body);
  read_max_tokens(body["max_completion_tokens"].or_else(body["max_tokens"]), call.service.max_model_len(), call,
                  request);
  request.prediction = read_prediction(body["prediction"]["content"], call.service);
  const std::optional<OutputFormat> format = read_output_format(body, body["response_format"], call.service);

  ChatInput input = read_chat(call);
  input.write_prompt(request);
  ReplySyntax syntax = input.prepare_reply(job, format);
  check_prompt_scores_size(job, body["prompt_logprobs"]);
  auto responder = std::make_unique<ChatResponder>(call, job, std::move(syntax));
  generate(call, std::move(job), std::move(responder));
}

}  // namespace windlass
