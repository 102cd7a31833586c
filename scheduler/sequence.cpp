#include "scheduler/sequence.h"

#include <algorithm>

#include "scheduler/parties.h"

namespace windlass {

// The final token is never fed back. A pause waits for the end of an image, whose rows others may need.
int Sequence::backlog() const {
  const bool is_held = lost_draw || has_outgrown_rope() || (job->party->paused && embeddings == nullptr);
  return state != State::ended && !is_held && known < job->final_length ? known - computed : 0;
}

int Sequence::prompt_length() const { return job->prompt_length(); }

int Sequence::most_drafts() const {
  if (!job->request.constraints.empty() && job->request.constraints[choice]->is_slow()) return 0;
  int most = job->final_length - 1 - known;
  if (job->long_rope_from > 0 && !keys.has_long_rope()) most = std::min(most, job->long_rope_from - known);
  const int still_banned = job->request.min_tokens - (known - prompt_length());
  return still_banned > 0 ? std::min(most, still_banned - 1) : most;
}

History Sequence::history() const {
  return {.slot = slot, .prompt = job->request.prompt, .generated = std::span(tokens).subspan(prompt_length())};
}

bool Sequence::has_outgrown_rope() const {
  return job->long_rope_from > 0 && known > job->long_rope_from && !keys.has_long_rope();
}

int Sequence::least_end() const { return past_media(job->two_way_images, computed + 1); }

bool Sequence::awaits_mask() const {
  if (job->request.constraints.empty()) return false;
  const TokenConstraint& constraint = *job->request.constraints[choice];
  return constraint.is_slow() && (known > std::ssize(tokens) || !constraint.has_mask());
}

void Sequence::start(const PageKeys& prompt_keys) {
  state = State::waiting;
  tokens = job->request.prompt;
  known = job->prompt_length();
  keys = prompt_keys;
}

Chunk Sequence::chunk(int count) const {
  const Request& request = job->request;
  Chunk result{.slot = slot,
               .past = computed,
               .count = count,
               .cache = cache,
               .positions = &job->positions,
               .two_way_images = job->two_way_images,
               .long_rope = keys.has_long_rope()};
  if (computed < std::ssize(tokens)) result.tokens = std::span(tokens).subspan(computed, count);
  if (computed + count < std::ssize(tokens)) result.successor = tokens[computed + count];
  if (scoring && computed + 1 < job->prompt_length()) {
    result.scored = std::span(tokens).subspan(computed + 1, std::min(count, job->prompt_length() - computed - 1));
    result.scored_top_logprobs = *request.prompt_top_logprobs;
  }
  if (computed + count == known && request.pooling) {
    result.pooling = &*request.pooling;
  } else if (computed + count == known) {
    result.draw = next_draw();
  }
  return result;
}

Draw Sequence::next_draw() const {
  const Request& request = job->request;
  Draw draw{.params = &request.sampling, .choice = choice};
  if (known - job->prompt_length() < request.min_tokens) draw.banned = request.stop_tokens;
  if (!request.constraints.empty()) draw.constraint = request.constraints[choice];
  return draw;
}

}  // namespace windlass
