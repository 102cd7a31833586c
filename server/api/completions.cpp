// POST /v1/completions.
#include <algorithm>

#include "server/api/choices.h"
#include "server/api/options.h"
#include "server/api/sampling_fields.h"
#include "server/chat/text_stream.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr int kDefaultMaxTokens = 16;
constexpr std::size_t kMaxChoicesInBatch = 1024;

// OpenAI's older form of logprobs: parallel arrays.
struct LogprobArrays {
  Json tokens = Json::array();
  Json token_logprobs = Json::array();
  Json top_logprobs = Json::array();
  Json text_offset = Json::array();
};

class CompletionResponder : public ChoiceResponder {
 public:
  CompletionResponder(const Call& call, const ReplyJob& job, std::vector<std::string> echoes)
      : ChoiceResponder(call, job, {"cmpl-", "text_completion", "text_completion"}),
        echoes_(std::move(echoes)),
        choices_per_prompt_(job.requests.front().choices),
        offsets_(job.requests.size() * choices_per_prompt_),
        top_logprobs_(job.requests.front().sampling.top_logprobs) {}

 private:
  bool describe(const Delta& delta, Json& choice) override {
    const bool echoes = delta.first && !echoes_.empty();
    choice["text"] = echoes ? echoes_[delta.index / choices_per_prompt_] + delta.text : delta.text;
    choice["logprobs"] = top_logprobs_ ? logprobs(delta, echoes) : Json();
    if (delta.first) describe_prompt(delta, choice);
    return true;
  }

  // Names are keys, so tokens that are not whole characters must not all become U+FFFD.
  std::string distinct_name(TokenId token) const {
    std::string name = token_name(token);
    if (to_valid_utf8(name) == name) return name;
    std::string escaped = "bytes:";
    for (const unsigned char byte : name) escaped += "\\x" + to_hex({&byte, 1});
    return escaped;
  }

  Json alternatives(const ScoredToken& scored) const {
    Json top = Json::object();
    for (const TokenLogprob& other :
         std::span(scored.top).first(std::min<std::size_t>(*top_logprobs_, scored.top.size()))) {
      top.emplace(distinct_name(other.token), finite_logprob(other.logprob));
    }
    top.emplace(distinct_name(scored.token), finite_logprob(scored.logprob));
    return top;
  }

  // The prompt's first token has no score.
  void add_token(TokenId token, const ScoredToken* scored, std::int64_t& offset, LogprobArrays& arrays) const {
    arrays.tokens.push_back(distinct_name(token));
    arrays.token_logprobs.push_back(scored != nullptr ? Json(finite_logprob(scored->logprob)) : Json());
    arrays.top_logprobs.push_back(scored != nullptr ? alternatives(*scored) : Json());
    arrays.text_offset.push_back(offset);
    offset += std::ranges::count_if(tokenizer_.bytes(token), std::not_fn(continues_character));
  }

  Json logprobs(const Delta& delta, bool echoes) {
    LogprobArrays arrays;
    std::int64_t& offset = offsets_[delta.index];
    if (echoes && delta.prompt_scores) {
      add_token(prompt_of(delta).front(), nullptr, offset, arrays);
      for (const ScoredToken& scored : *delta.prompt_scores) add_token(scored.token, &scored, offset, arrays);
    }
    for (const ScoredToken& scored : delta.tokens) add_token(scored.token, &scored, offset, arrays);
    return {{"tokens", std::move(arrays.tokens)},
            {"token_logprobs", std::move(arrays.token_logprobs)},
            {"top_logprobs", std::move(arrays.top_logprobs)},
            {"text_offset", std::move(arrays.text_offset)}};
  }

  std::vector<std::string> echoes_;  // each prompt's text, or none
  int choices_per_prompt_;
  std::vector<std::int64_t> offsets_;  // in characters
  std::optional<int> top_logprobs_;
};

// Each is a string or an array of token ids.
std::vector<Field> split_batch(const Field& prompt, int choices) {
  if (!prompt.json().is_string() && !prompt.is_list()) prompt.fail("must be a string, token ids or an array of either");
  const bool is_batch = prompt.is_list() && !prompt.json().empty() && !prompt.json().front().is_number();
  return is_batch ? prompt.items(std::max<std::size_t>(1, kMaxChoicesInBatch / choices)) : std::vector{prompt};
}

std::vector<TokenId> read_prompt(const Field& prompt, const Call& call) {
  const TextKind kind = call.body["add_special_tokens"].flag_or(true) ? TextKind::raw_with_bos : TextKind::raw;
  return prompt.is_text() ? encode_text(prompt, prompt.text(), kind, call)
                          : prompt.tokens(call.service.info().vocabulary);
}

// An empty suffix asks for nothing.
const InfillTokens* read_infill(const Call& call) {
  const Field suffix = call.body["suffix"];
  if (suffix.text_or("").empty()) return nullptr;
  if (!call.service.infill) {
    suffix.fail("is not supported by this model, whose tokenizer has no fill-in-the-middle tokens",
                "unsupported_parameter");
  }
  if (call.body["echo"].flag_or(false)) suffix.fail("cannot be combined with 'echo'");
  if (call.body["truncate_prompt_tokens"]) suffix.fail("cannot be combined with 'truncate_prompt_tokens'");
  return &*call.service.infill;
}

// The texts are a file's, which may well mention the tokens that part them.
std::vector<TokenId> read_infill_prompt(const Field& prefix, const InfillTokens& infill, const Call& call) {
  const bool opens = call.body["add_special_tokens"].flag_or(true);
  std::vector<TokenId> tokens = encode_text(prefix, "", opens ? TextKind::raw_with_bos : TextKind::raw, call);
  for (const auto& [marker, side] : {std::pair{infill.prefix, prefix}, std::pair{infill.suffix, call.body["suffix"]}}) {
    const std::vector<TokenId> encoded =
        side.is_text() ? encode_text(side, call.service.tokenizer.guard(side.text()), TextKind::guarded, call)
                       : side.tokens(call.service.info().vocabulary);
    tokens.push_back(marker);
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
  }
  tokens.push_back(infill.middle);
  return tokens;
}

}  // namespace

void completions(const Call& call) {
  const Field& body = call.body;
  Service& service = call.service;
  const bool echo = body["echo"].flag_or(false);
  ReplyJob job = read_job(call);
  if (const std::optional<OutputFormat> format = read_output_format(body, body["response_format"], service)) {
    constrain(job, {format->grammar}, {}, format->source, call);
  }
  Request common = std::move(job.requests.front());
  job.requests.clear();
  const InfillTokens* infill = read_infill(call);
  if (infill != nullptr && !body["ignore_eos"].flag_or(false)) add_stop_tokens(common, infill->stops);
  job.discard_output = echo && body["max_tokens"].integer(0) == 0;
  job.discard_output ? void(common.max_tokens = 1)
                     : read_max_tokens(body["max_tokens"], kDefaultMaxTokens, call, common);
  common.sampling.top_logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
  if (echo) common.prompt_top_logprobs = std::max(common.prompt_top_logprobs, common.sampling.top_logprobs);

  std::vector<std::string> echoes;
  for (const Field& prompt : split_batch(body["prompt"], common.choices)) {
    call.check_wanted();
    Request& request = job.requests.emplace_back(common);
    request.prompt = infill != nullptr ? read_infill_prompt(prompt, *infill, call) : read_prompt(prompt, call);
    const bool is_cut = truncate_prompt(call, request);
    check_prompt_size(prompt, request.prompt.size(), service);
    request.sampling.seed = read_seed(call);
    if (echo) echoes.push_back(prompt.is_text() && !is_cut ? prompt.text() : service.tokenizer.decode(request.prompt));
  }
  check_prompt_scores_size(job, body["prompt"]);
  auto responder = std::make_unique<CompletionResponder>(call, job, std::move(echoes));
  generate(call, std::move(job), std::move(responder));
}

}  // namespace windlass
