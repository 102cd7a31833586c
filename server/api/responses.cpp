// POST /v1/responses.
#include <algorithm>

#include "server/api/response_input.h"
#include "server/api/response_writer.h"

namespace windlass {
namespace {

std::optional<int> read_included_logprobs(const Field& body) {
  const int count = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  const auto asks = [](const Field& included) { return included.text() == "message.output_text.logprobs"; };
  return count > 0 || std::ranges::any_of(body["include"].items(), asks) ? std::optional(count) : std::nullopt;
}

// Agents ask for far more tokens than they use, so a reply's limit does not get all of the context.
int room_for_prompt(const Call& call) {
  const int context = call.service.max_model_len();
  return context - std::clamp(call.body["max_output_tokens"].integer(1).value_or(context / 8), 1, context / 2);
}

}  // namespace

void responses(const Call& call) {
  const Field& body = call.body;
  if (body["conversation"]) body["conversation"].fail("is not supported; use 'previous_response_id'");
  body.refuse({"background", "prompt"});
  body["n"].integer(1, 1);
  const bool truncates = body["truncation"] && body["truncation"].one_of({"auto", "disabled"}) == "auto";
  ReplyJob job = read_job(call);
  Request& request = job.requests.front();
  request.sampling.top_logprobs = read_included_logprobs(body);
  read_max_tokens(body["max_output_tokens"], call.service.max_model_len(), call, request);
  const std::optional<OutputFormat> format = read_output_format(body, body["text"]["format"], call.service);

  const ResponseInput items(call);
  ResponseTools tools = read_response_tools(body, items.items());
  ChatInput input = items.read(std::exchange(tools.functions, {}));
  truncates ? input.write_prompt_within(room_for_prompt(call), request) : input.write_prompt(request);
  ReplySyntax syntax = input.prepare_reply(job, format);
  auto writer = response_writer(call, job, std::move(syntax), std::move(tools), items.record());
  generate(call, std::move(job), std::move(writer));
}

}  // namespace windlass
