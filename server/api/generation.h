// Runs a call's prompts on the engine, and turns the engine's events into the call's reply.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "scheduler/request.h"
#include "server/api/endpoints.h"
#include "server/chat/token_filter.h"

namespace windlass {

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int completion_tokens = 0;
  bool has_prediction = false;
  int accepted_predictions = 0;
  int rejected_predictions = 0;
};

// A choice's news: of one step when streaming, else all of it.
struct Delta {
  int index = 0;  // prompt * n + choice
  bool first = false;
  std::string text;
  std::vector<ScoredToken> tokens;
  std::vector<std::size_t> text_ends;  // for each token, how much of the text had come with it
  std::shared_ptr<const std::vector<ScoredToken>> prompt_scores;  // on the first, if they were asked for
  std::optional<FinishReason> finish;                             // stop or length
  std::variant<std::monostate, std::string, TokenId> stopped_by;  // the caller's own stop string or token
};

// An endpoint's wire format. The streaming methods append server-sent events.
class Responder {
 public:
  virtual ~Responder() = default;
  virtual void open(std::string& /*events*/) {}
  virtual void add(const Delta& delta, const Usage& usage, std::string& events) = 0;
  virtual void close(const Usage& usage, std::string& events) = 0;
  virtual void fail(const ApiError& error, std::string& events) = 0;
  virtual std::string whole(const std::vector<Delta>& choices, const Usage& usage) = 0;
};

struct TextOptions {
  std::vector<std::string> stops;
  bool include_stop = false;
  bool skip_special_tokens = true;
  std::vector<TokenId> kept_specials;  // those that a parser must see
};

struct ReplyJob {
  std::vector<Request> requests;  // one for each prompt, alike in all else
  TextOptions text;
  bool stream = false;
  bool discard_output = false;                 // only the prompt is wanted, and the engine generates at least one token
  std::shared_ptr<CompiledGrammar> grammar{};  // each choice has a constraint of its own, from either or both
  std::shared_ptr<const TokenFilter> filter{};
};

// Submits the job and returns. Throws ApiError, with nothing sent, if the engine does not take it.
void generate(const Call& call, ReplyJob job, std::unique_ptr<Responder> responder);

}  // namespace windlass
