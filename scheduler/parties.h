// The queue. A party is the requests that came together, with all their choices, and parties share the slots evenly.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "scheduler/sequence.h"

namespace windlass {

struct Party {
  RequestId id = 0;  // its first request's
  int places = 1;    // that it takes in the queue, until all its requests have run
  int unretired = 0;
  int unadmitted = 0;
  int running = 0;  // sequences
  std::deque<Sequence*> waiting{};
  bool paused = false;
};

class Parties {
 public:
  Party& add(RequestId id, int requests, int places);
  // Null if it has ended.
  Party* find(RequestId id);

  // Who is to run next: the first sequence of the party that has the fewest running. Equals take turns.
  Sequence* next() const;
  // The first, up to `most`, that wait in other parties with no more running than that of `sequence`.
  std::vector<Sequence*> behind(const Sequence& sequence, int most) const;
  // Takes what `next` or `behind` gave out of the queue.
  void admit(Sequence& sequence);
  // Puts a sequence that was running back, ahead of its equals.
  void requeue(Sequence& sequence);
  // One of the party's requests has run for the first time, or never will.
  void count_admitted(Party& party);
  // The party ends with its last request.
  void count_retired(Party& party);

  int places_taken() const { return places_taken_; }
  std::int64_t waiting() const;

 private:
  std::list<Party> turns_;
  std::unordered_map<RequestId, std::list<Party>::iterator> by_id_;
  int places_taken_ = 0;
};

}  // namespace windlass
