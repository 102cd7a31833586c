// What the scheduler knows of a request, and of each of its choices.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model_runner/plan.h"
#include "scheduler/drafter.h"
#include "scheduler/embedding_cache.h"
#include "scheduler/page_keys.h"
#include "scheduler/pass_odds.h"
#include "scheduler/request.h"

namespace windlass {

struct Job;
struct Party;

struct Sequence {
  enum class State : std::uint8_t {
    unforked,  // a later choice, which waits for the first to compute the prompt, and then shares its pages
    waiting,
    running,  // it holds a slot and pages
    ended,    // it has had its last event, but a step in flight may still name it
  };

  Job* job = nullptr;
  int choice = 0;
  State state = State::unforked;

  std::vector<TokenId> tokens{};  // the prompt, then the generated tokens that have been recorded
  int known = 0;                  // those, and the draws in flight
  int computed = 0;               // tokens whose KV is in the cache once the planned steps have run
  StepNumber last_step = 0;       // the last to name it

  int slot = -1;
  std::vector<HeldBlocks> cache{};  // for each group
  PageKeys keys{};
  int published = 0;                 // pages offered to the prefix cache
  std::vector<int> resume_points{};  // token counts, ascending, whose windows and states are worth keeping
  int snapshot_tokens = 0;           // what its latest snapshot has seen

  std::size_t next_span = 0;                    // the first media span that is not wholly computed
  EmbeddingCache::Entry* embeddings = nullptr;  // that span's, once acquired

  bool scoring = false;  // it still owes the prompt's logprobs
  std::vector<ScoredToken> prompt_scores{};

  bool lost_draw = false;  // its mask came too late, so it starts again from `tokens` once no step names it

  std::shared_ptr<Drafter> drafter{};  // made when it is first wanted
  std::vector<Guess> guesses{};        // those worth checking
  std::vector<TokenId> drafts{};       // the first of them, as many as the step in flight checks
  bool has_stale_history = false;      // its slot has not seen the draws made in spare ones
  bool is_rewound = false;             // its recurrent state went back to before tokens that were kept

  PassGuesses passes{};
  int drafted = 0;           // recorded tokens that a draft model has computed
  int drafts_published = 0;  // pages of those offered to the prefix cache
  StepNumber drawn_in = 0;   // the step, and the row of it, that its last token was drawn from
  int drawn_from_row = 0;

  // Tokens to compute before the next draw. None while it is paused.
  int backlog() const;
  // It has only the tokens of its last steps to compute.
  bool is_streaming() const { return (backlog() == 1 || (is_rewound && backlog() > 0)) && known > prompt_length(); }
  int prompt_length() const;
  // So many draws past its next are made under the same rules.
  int most_drafts() const;
  History history() const;
  // Its tokens are now too many for the RoPE that it was computed with.
  bool has_outgrown_rope() const;
  // The soonest that its next chunk can end.
  int least_end() const;
  // Its masks are slow, and the next draw's is not there yet.
  bool awaits_mask() const;
  // Takes the prompt, and the keys of its pages that `prompt_keys` has computed.
  void start(const PageKeys& prompt_keys);
  // Its next `count` tokens, as they stand before `computed` moves past them.
  Chunk chunk(int count) const;
  Draw next_draw() const;
};

struct Job {
  RequestId id = 0;
  Party* party = nullptr;
  Request request;
  SequencePositions positions;
  int final_length = 0;  // a sequence ends when it has this many tokens
  int long_rope_from = 0;
  std::span<const MediaSpan> two_way_images;  // which no step may split
  bool shares_pages = false;
  bool admitted = false;
  int overtaken = 0;  // by others, while its prompt was short of pages
  int cached_tokens = 0;
  std::vector<Sequence> choices;
  int unretired = 0;

  int prompt_length() const { return static_cast<int>(request.prompt.size()); }
};

}  // namespace windlass
