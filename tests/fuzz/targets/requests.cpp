#include <future>
#include <sstream>

#include "server/api/router.h"
#include "server/api/service.h"
#include "server/support/json.h"
#include "server/support/log.h"
#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {
namespace {

// Stands in for a connection, with one thread as the network's.
class RecordedReply final : public Reply {
 public:
  explicit RecordedReply(WorkerPool& network) : network_(network) {}

  std::future<HttpResponse> response() { return response_.get_future(); }

  void send(HttpResponse response) override { response_.set_value(std::move(response)); }
  void begin_stream() override {}
  void write(std::string events) override { events_ += events; }
  void end_stream(std::string events) override { send({200, events_ + events, "text/event-stream"}); }
  void post(std::function<void()> work) override { network_.try_post(std::move(work)); }
  void on_interruption(std::function<void(Interruption)> /*handler*/) override {}
  bool client_left() const override { return false; }

 private:
  WorkerPool& network_;
  std::promise<HttpResponse> response_;
  std::string events_;
};

ServiceFlags flags_for(const std::string& fixture) {
  ServiceFlags flags{.served_names = {"test"}, .max_choices = 2, .media = {.max_image_pixels = 1 << 16}};
  flags.model.model = "tests/fixtures/" + fixture;
  flags.model.device = {.device = "cpu", .threads = 1};
  return flags;
}

ServiceFlags small_vision_model() {
  ServiceFlags flags = flags_for("qwen2_5_vl");
  flags.model.engine.max_model_len = 640;
  // Without a template that takes tools, ours would add a description longer than the context.
  flags.chat_template =
      "{% for tool in tools %}{{ tool.function.name }}{% endfor %}{% for m in messages %}{{ m | tojson | length }}"
      "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
      "{{ part.text if part.type == 'text' else '<|' + part.type + '_pad|>' }}{% endfor %}{% endif %}{% endfor %}";
  return flags;
}

class LocalServer {
 public:
  explicit LocalServer(const ServiceFlags& flags) : service_(flags) {
    set_log_level("error");
    router_.open(service_);
  }

  HttpResponse post(const std::string& path, std::string_view body) {
    const auto reply = std::make_shared<RecordedReply>(network_);
    std::future<HttpResponse> response = reply->response();
    router_.handle({.method = "POST", .path = path, .body = std::string(body)}, reply);
    return response.get();
  }

 private:
  Service service_;
  WorkerPool network_{1, SIZE_MAX};
  Router router_{{}};
};

void check_events(const std::string& events) {
  std::istringstream lines(events);
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.starts_with("event: ") || line == "data: [DONE]") continue;
    require(line.starts_with("data: ") && Json::accept(line.substr(6)), "each event is JSON: " + line);
    require(!line.starts_with(R"(data: {"error")"), "a stream that has begun does not fail: " + line);
  }
}

void check_response(LocalServer& server, const std::string& path, std::string_view body) {
  const HttpResponse response = server.post(path, body);
  require(response.status < 500, path + " blames no request on the server: " + response.body);
  if (response.content_type == "application/json") {
    require(Json::accept(response.body), path + " answers in JSON: " + response.body);
  } else {
    check_events(response.body);
  }
}

}  // namespace

// The servers are never destroyed: their threads may log while statics are.

void requests(std::string_view input) {
  static LocalServer& server = *new LocalServer(small_vision_model());
  for (const char* path : {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages",
                           "/v1/messages/count_tokens", "/tokenize", "/detokenize"}) {
    check_response(server, path, input);
  }
}

void retrieval_requests(std::string_view input) {
  static LocalServer& embedder = *new LocalServer(flags_for("retrieval/bert"));
  static LocalServer& reranker = *new LocalServer(flags_for("retrieval/bert_pairs"));
  for (const char* path : {"/v1/embeddings", "/v1/rerank", "/v1/score", "/tokenize"}) {
    check_response(embedder, path, input);
    check_response(reranker, path, input);
  }
}

}  // namespace windlass::fuzz
