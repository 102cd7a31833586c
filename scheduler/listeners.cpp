#include "scheduler/listeners.h"

#include <numeric>

namespace windlass {

void Listeners::add(RequestId id, Request& request) {
  Listener listener{std::exchange(request.on_event, {}), std::vector<int>(request.choices)};
  std::iota(listener.unfinished.begin(), listener.unfinished.end(), 0);
  const std::scoped_lock lock(mutex_);
  listeners_.emplace(id, std::move(listener));
}

void Listeners::mark_admitted(std::span<const RequestId> requests) {
  const std::scoped_lock lock(mutex_);
  for (const RequestId id : requests) {
    const auto found = listeners_.find(id);
    if (found != listeners_.end()) found->second.admitted = std::chrono::steady_clock::now();
  }
}

void Listeners::deliver(std::vector<Delivery> deliveries) {
  const std::scoped_lock lock(mutex_);
  for (Delivery& delivery : deliveries) {
    const auto found = listeners_.find(delivery.request);
    if (found == listeners_.end()) continue;
    Listener& listener = found->second;
    if (delivery.event.finish) std::erase(listener.unfinished, delivery.event.choice);
    delivery.event.admitted = listener.admitted;
    listener.on_event(std::move(delivery.event));
    if (listener.unfinished.empty()) listeners_.erase(found);
  }
}

std::vector<RequestId> Listeners::end_all(FinishReason reason, const std::string& error) {
  const std::scoped_lock lock(mutex_);
  std::vector<RequestId> ended;
  for (const auto& [id, listener] : std::exchange(listeners_, {})) {
    for (const int choice : listener.unfinished)
      listener.on_event({.choice = choice, .finish = reason, .error = error});
    ended.push_back(id);
  }
  return ended;
}

}  // namespace windlass
