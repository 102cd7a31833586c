#include "server/api/choices.h"

#include <algorithm>
#include <ctime>

namespace windlass {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";
constexpr std::size_t kMaxPromptScores = 1 << 20;

std::string usage_member(const Usage& usage) {
  const std::string predictions =
      usage.has_prediction
          ? R"(,"completion_tokens_details":)" + dump({{"accepted_prediction_tokens", usage.accepted_predictions},
                                                       {"rejected_prediction_tokens", usage.rejected_predictions}})
          : "";
  return R"(,"usage":{"prompt_tokens":)" + std::to_string(usage.prompt_tokens) + R"(,"completion_tokens":)" +
         std::to_string(usage.completion_tokens) + R"(,"total_tokens":)" +
         std::to_string(usage.prompt_tokens + usage.completion_tokens) +
         R"(,"prompt_tokens_details":{"cached_tokens":)" + std::to_string(usage.cached_tokens) + "}" + predictions +
         "}";
}

// vLLM's form: the prompt's token and the likeliest ones, keyed by id.
Json ranked_tokens(const ScoredToken& scored, int count, const Tokenizer& tokenizer) {
  Json ranked = Json::object();
  const auto add = [&](TokenId token, float logprob, int rank) {
    ranked.emplace(
        std::to_string(token),
        Json{{"logprob", finite_logprob(logprob)}, {"rank", rank}, {"decoded_token", tokenizer.bytes(token)}});
  };
  add(scored.token, scored.logprob, scored.rank);
  for (int place = 0; place < std::min<int>(count, std::ssize(scored.top)); ++place) {
    add(scored.top[place].token, scored.top[place].logprob, place + 1);
  }
  return ranked;
}

}  // namespace

double finite_logprob(float logprob) { return std::max(logprob, -9999.0F); }

Json logprob_entry(const ScoredToken& scored, const Tokenizer& tokenizer,
                   const std::function<std::string(TokenId)>& name_of) {
  const auto describe = [&](TokenId token, float logprob) -> Json {
    const std::string bytes = tokenizer.bytes(token);
    return {{"token", name_of(token)},
            {"logprob", finite_logprob(logprob)},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  };
  Json entry = describe(scored.token, scored.logprob);
  Json& top = entry["top_logprobs"] = Json::array();
  for (const TokenLogprob& other : scored.top) top.push_back(describe(other.token, other.logprob));
  return entry;
}

void check_prompt_scores_size(const ReplyJob& job, const Field& source) {
  std::size_t scores = 0;
  for (const Request& request : job.requests) {
    scores += request.prompt.size() * request.choices * (request.prompt_top_logprobs.value_or(-1) + 1);
  }
  if (scores <= kMaxPromptScores) return;
  source.fail("would return " + std::to_string(scores) + " prompt logprobs, over the limit of " +
              std::to_string(kMaxPromptScores) + "; send fewer prompts or ask for fewer alternatives");
}

ChoiceResponder::ChoiceResponder(const Call& call, const ReplyJob& job, const Names& names)
    : tokenizer_(call.service.tokenizer),
      stream_(job.stream),
      head_(dump({{"id", names.id_prefix + call.id},
                  {"object", job.stream ? names.chunk_object : names.object},
                  {"created", std::time(nullptr)},
                  {"model", call.model}})),
      choices_(job.requests.front().choices),
      include_usage_(call.body["stream_options"]["include_usage"].flag_or(false) ||
                     call.service.flags.always_include_usage),
      continuous_usage_((call.body["stream_options"]["continuous_usage_stats"].flag_or(false) && include_usage_) ||
                        call.service.flags.always_include_usage),
      token_ids_(call.body["return_token_ids"].flag_or(false)),
      tokens_as_ids_(call.body["return_tokens_as_token_ids"].flag_or(call.service.flags.tokens_as_ids)),
      prompt_logprobs_(call.body["prompt_logprobs"].integer(0)) {
  head_.replace(head_.size() - 1, 1, R"(,"choices":[)");
  for (const Request& request : job.requests) prompts_.push_back(request.prompt);
}

std::string ChoiceResponder::token_name(TokenId token) const {
  return tokens_as_ids_ ? "token_id:" + std::to_string(token) : tokenizer_.bytes(token);
}

void ChoiceResponder::describe_prompt(const Delta& delta, Json& object) const {
  if (token_ids_) object["prompt_token_ids"] = prompt_of(delta);
  if (!prompt_logprobs_ || !delta.prompt_scores) return;
  Json& scores = object["prompt_logprobs"] = Json::array({nullptr});
  for (const ScoredToken& scored : *delta.prompt_scores) {
    scores.push_back(ranked_tokens(scored, *prompt_logprobs_, tokenizer_));
  }
}

std::optional<std::string> ChoiceResponder::choice_text(const Delta& delta) {
  Json choice = Json::object();
  choice.get_ref<Json::object_t&>().reserve(8);  // growing would copy every member
  choice["index"] = delta.index;
  if (!describe(delta, choice) && !token_ids_) return std::nullopt;
  choice.emplace("finish_reason", delta.finish ? Json(name_of(*delta.finish)) : Json());
  if (const auto* text = std::get_if<std::string>(&delta.stopped_by)) choice["stop_reason"] = *text;
  if (const auto* token = std::get_if<TokenId>(&delta.stopped_by)) choice["stop_reason"] = *token;
  if (token_ids_) {
    Json& ids = choice["token_ids"] = Json::array();
    for (const ScoredToken& scored : delta.tokens) ids.push_back(scored.token);
  }
  return dump(choice);
}

std::string ChoiceResponder::envelope_members(const Delta& delta) {
  if (!delta.first || delta.index != 0) return {};
  Json members = Json::object();
  describe_envelope(delta, members);
  const std::string text = dump(members);
  return members.empty() ? "" : ',' + text.substr(1, text.size() - 2);
}

void ChoiceResponder::add(const Delta& delta, const Usage& usage, std::string& events) {
  const std::optional<std::string> choice = choice_text(delta);
  if (!choice) return;
  events.append("data: ").append(head_).append(*choice).append("]").append(envelope_members(delta));
  if (include_usage_) events += continuous_usage_ ? usage_member(usage) : R"(,"usage":null)";
  events += "}\n\n";
}

void ChoiceResponder::close(const Usage& usage, std::string& events) {
  if (include_usage_) events += "data: " + head_ + ']' + usage_member(usage) + "}\n\n";
  events += kDone;
}

void ChoiceResponder::fail(const ApiError& error, std::string& events) {
  events.append("data: ").append(error.body()).append("\n\n").append(kDone);
}

std::string ChoiceResponder::whole(const std::vector<Delta>& choices, const Usage& usage) {
  std::string body = head_;
  for (const Delta& choice : choices) body.append(choice.index == 0 ? "" : ",").append(*choice_text(choice));
  return body.append("]").append(envelope_members(choices.front())).append(usage_member(usage)).append("}");
}

}  // namespace windlass
