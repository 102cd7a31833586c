// The request fields that the generating endpoints share.
#pragma once

#include <optional>

#include "server/api/generation.h"
#include "server/chat/grammar.h"

namespace windlass {

// Text past the context may be tokenized, to be counted or cut, but not without bound.
inline constexpr int kMaxTokensToCount = 1 << 20;

// Sampling, stops and streaming. The job has one request, with no prompt and no token limit.
ReplyJob read_job(const Call& call);

std::vector<std::string> read_stops(const Field& field);
void add_stop_tokens(Request& request, const std::vector<TokenId>& tokens);
// Sets the request's token limit; the end of the context may still come first.
void read_max_tokens(const Field& limit, int absent, const Call& call, Request& request);

// `source` is the field to blame. A long text that is sure to overflow the context fails, unless it may or will be cut.
std::vector<TokenId> encode_text(const Field& source, std::string_view text, TextKind kind, const Call& call,
                                 bool may_overflow = false);
// As `truncate_prompt_tokens` asks, once the request has its token limit. True if any were cut.
bool truncate_prompt(const Call& call, Request& request);
// Fails unless a prompt of this size leaves room for a token.
void check_prompt_size(const Field& source, std::size_t tokens, const Service& service);

// A grammar, and the field that asked for it.
struct OutputFormat {
  Grammar grammar;
  Field source;
};

// From `own`, the endpoint's field whose `type` is text, json_object or json_schema; or else from `structured_outputs`
// or the other servers' fields for it.
std::optional<OutputFormat> read_output_format(const Field& body, const Field& own, const Service& service);

// The job has one request so far.
void constrain(ReplyJob& job, const ReplyRules& rules, const ReplySyntax& syntax, const Field& source,
               const Call& call);

}  // namespace windlass
