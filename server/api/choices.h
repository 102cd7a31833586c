// The wire format that chat completions and completions share: an envelope around a list of choices.
#pragma once

#include "server/api/generation.h"

namespace windlass {

// JSON has no infinity.
double finite_logprob(float logprob);

// A token, its bytes and its logprob, with the same for each alternative. `name_of` gives a token's text.
Json logprob_entry(const ScoredToken& scored, const Tokenizer& tokenizer,
                   const std::function<std::string(TokenId)>& name_of);

// Bounds the JSON that scoring a job's prompts would make.
void check_prompt_scores_size(const ReplyJob& job, const Field& source);

class ChoiceResponder : public Responder {
 public:
  struct Names {
    const char* id_prefix;
    const char* object;
    const char* chunk_object;
  };

  ChoiceResponder(const Call& call, const ReplyJob& job, const Names& names);

  void add(const Delta& delta, const Usage& usage, std::string& events) final;
  void close(const Usage& usage, std::string& events) final;
  void fail(const ApiError& error, std::string& events) final;
  std::string whole(const std::vector<Delta>& choices, const Usage& usage) final;

 protected:
  // Adds the endpoint's members to a choice that has its index. False leaves this delta out of a stream.
  virtual bool describe(const Delta& delta, Json& choice) = 0;
  // Adds members to the envelope of a choice's first delta.
  virtual void describe_envelope(const Delta& /*delta*/, Json& /*envelope*/) {}

  // Adds `prompt_token_ids` and `prompt_logprobs`, if they were asked for.
  void describe_prompt(const Delta& delta, Json& object) const;
  const std::vector<TokenId>& prompt_of(const Delta& delta) const { return prompts_[delta.index / choices_]; }
  // The token's bytes, or token_id:N if the request prefers that.
  std::string token_name(TokenId token) const;

  const Tokenizer& tokenizer_;
  const bool stream_;

 private:
  std::optional<std::string> choice_text(const Delta& delta);
  std::string envelope_members(const Delta& delta);

  std::string head_;  // the envelope, up to its first choice
  std::vector<std::vector<TokenId>> prompts_;
  int choices_;
  bool include_usage_;
  bool continuous_usage_;
  bool token_ids_;
  bool tokens_as_ids_;
  std::optional<int> prompt_logprobs_;
};

}  // namespace windlass
