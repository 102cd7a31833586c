#include "scheduler/parties.h"

namespace windlass {

Party& Parties::add(RequestId id, int requests, int places) {
  by_id_[id] = turns_.insert(turns_.end(), {.id = id, .places = places, .unretired = requests, .unadmitted = requests});
  places_taken_ += places;
  return turns_.back();
}

Party* Parties::find(RequestId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &*found->second;
}

Sequence* Parties::next() const {
  const Party* chosen = nullptr;
  for (const Party& party : turns_) {
    if (party.paused || party.waiting.empty() || (chosen != nullptr && chosen->running <= party.running)) continue;
    chosen = &party;
    if (party.running == 0) break;
  }
  return chosen == nullptr ? nullptr : chosen->waiting.front();
}

std::vector<Sequence*> Parties::behind(const Sequence& sequence, int most) const {
  const Party& own = *sequence.job->party;
  std::vector<Sequence*> others;
  for (auto party = turns_.begin(); party != turns_.end() && std::ssize(others) < most; ++party) {
    if (&*party != &own && !party->paused && !party->waiting.empty() && party->running <= own.running)
      others.push_back(party->waiting.front());
  }
  return others;
}

void Parties::admit(Sequence& sequence) {
  Party& party = *sequence.job->party;
  party.waiting.pop_front();
  ++party.running;
  turns_.splice(turns_.end(), turns_, by_id_.at(party.id));
}

void Parties::requeue(Sequence& sequence) {
  Party& party = *sequence.job->party;
  party.waiting.push_front(&sequence);
  --party.running;
  turns_.splice(turns_.begin(), turns_, by_id_.at(party.id));
}

void Parties::count_admitted(Party& party) {
  if (--party.unadmitted == 0) places_taken_ -= party.places;
}

void Parties::count_retired(Party& party) {
  if (--party.unretired == 0) turns_.erase(by_id_.extract(party.id).mapped());
}

std::int64_t Parties::waiting() const {
  std::int64_t count = 0;
  for (const Party& party : turns_) count += std::ssize(party.waiting);
  return count;
}

}  // namespace windlass
