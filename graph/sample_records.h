// The records of op::Sample, whose rules are in graph/sampling.h. Both C++ and OpenCL C read this file.
#pragma once

#ifdef __cplusplus
#define WINDLASS_CONSTANT(name, value) inline constexpr int name = (value)
#define WINDLASS_INITIALLY(value) = (value)
namespace windlass {
#else
#define WINDLASS_CONSTANT(name, value) enum { name = (value) }
#define WINDLASS_INITIALLY(value)
#endif

typedef int TokenId;

WINDLASS_CONSTANT(kMaxTopLogprobs, 20);

// A history value is the number of times a token was generated, plus this flag if the prompt has it.
WINDLASS_CONSTANT(kInPrompt, 1 << 30);

typedef struct HistoryEntry {
  TokenId token;
  int value;
} HistoryEntry;

// A row's tokens are distinct. A bias of minus infinity bans its token.
typedef struct TokenBias {
  TokenId token;
  float bias;
} TokenBias;

typedef struct SampleRow {
  int slot WINDLASS_INITIALLY(0);
  TokenId scored_token WINDLASS_INITIALLY(-1);  // if not negative, this token is reported and steps 2 to 7 are skipped
  float temperature WINDLASS_INITIALLY(0);
  int top_k WINDLASS_INITIALLY(0);  // 0 keeps all
  float top_p WINDLASS_INITIALLY(1);
  float min_p WINDLASS_INITIALLY(0);
  float uniform WINDLASS_INITIALLY(0);  // in [0, 1), keyed by seed, choice and position
  int penalised WINDLASS_INITIALLY(0);
  float repetition_penalty WINDLASS_INITIALLY(1);
  float frequency_penalty WINDLASS_INITIALLY(0);
  float presence_penalty WINDLASS_INITIALLY(0);
  int first_bias WINDLASS_INITIALLY(0);
  int bias_count WINDLASS_INITIALLY(0);
  int mask WINDLASS_INITIALLY(-1);          // a row of the masks, or -1
  int top_logprobs WINDLASS_INITIALLY(-1);  // alternatives to report; -1 leaves `logprob` and `rank` unspecified too
} SampleRow;

typedef struct TokenLogprob {
  TokenId token;
  float logprob;
} TokenLogprob;

typedef struct SampleResult {
  TokenId token;
  int non_finite;
  float logprob;
  int rank;                           // 1 + the number of larger raw logits
  TokenLogprob top[kMaxTopLogprobs];  // largest first; of equals, the lowest id
} SampleResult;

#ifdef __cplusplus
}  // namespace windlass
#endif
