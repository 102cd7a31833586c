// Sends requests to an OpenAI-style server, at a fixed concurrency or as Poisson arrivals.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/bench/reply_reader.h"

namespace windlass {

struct Target {
  std::string root;  // such as http://127.0.0.1:8000/v1
  std::string api_key;
  double timeout_seconds = 600;  // for one whole request
};

// Takes a server's address, with or without /v1 or an endpoint after it.
std::string api_root(std::string url);

// The first model that the server lists. Throws if it cannot be asked.
std::string first_model(const Target& target);

struct Load {
  int concurrency = 1;  // with a rate, the most requests that may be open; later ones wait, and that counts as latency
  double rate = 0;      // requests a second; 0 sends the next whenever one ends

  std::string name() const;
};

// Seconds from the start at which each request is due.
std::vector<double> poisson_arrivals(double rate, int count, std::uint64_t seed);

struct LoadRun {
  std::vector<Outcome> outcomes;  // one for each request, failed or not
  double seconds = 0;
};

// Shows its progress on stderr, under `label`.
LoadRun run_load(const Target& target, const std::string& path, const std::vector<std::string>& bodies,
                 const Load& load, std::uint64_t seed, const std::string& label);

}  // namespace windlass
