// Times one streamed OpenAI-style reply, from its bytes as they arrive.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace windlass {

// Times are in seconds from when the request was due to be sent.
struct Outcome {
  std::string failure;              // empty if the request succeeded
  std::vector<double> token_times;  // of each chunk that carries output
  double end_time = 0;
  std::int64_t input_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;  // as the server counts them; failing that, the chunks

  // The mean time between output tokens. Empty if there was only one.
  std::optional<double> time_per_token() const;
};

class ReplyReader {
 public:
  void read(std::string_view bytes, double time);
  // `status` is the HTTP status, and `transport_error` is empty if the reply arrived whole.
  Outcome finish(long status, const std::string& transport_error, double time);

 private:
  void read_event(std::string_view data, double time);

  Outcome outcome_;
  std::string line_;
  std::string opening_;  // of the body, which explains a refusal
  std::optional<std::int64_t> counted_tokens_;
  bool finished_ = false;
};

}  // namespace windlass
