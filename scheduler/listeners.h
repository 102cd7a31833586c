// Who waits for which request. Thread-safe, so that they can be told of a stall while the engine's thread is stuck.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "scheduler/scheduler.h"

namespace windlass {

class Listeners {
 public:
  // Takes the request's `on_event`.
  void add(RequestId id, Request& request);
  // Notes the time, which their events will carry.
  void mark_admitted(std::span<const RequestId> requests);
  // Drops the events of requests that end_all has answered.
  void deliver(std::vector<Delivery> deliveries);
  // Gives every unfinished choice its last event, and returns their requests.
  std::vector<RequestId> end_all(FinishReason reason, const std::string& error = {});

 private:
  struct Listener {
    std::function<void(Event)> on_event;
    std::vector<int> unfinished;
    std::chrono::steady_clock::time_point admitted{};
  };

  std::mutex mutex_;
  std::unordered_map<RequestId, Listener> listeners_;
};

}  // namespace windlass
