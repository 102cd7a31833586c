#include "server/api/dispatch.h"

#include <algorithm>

#include "server/api/endpoints.h"
#include "server/support/log.h"

namespace windlass {
namespace {

constexpr std::size_t kLargestLightBody = 256 << 10;
constexpr std::size_t kLargestLightGrammar = 16 << 10;

bool has_grammar(const Json& body) {
  constexpr std::array kKeys = {"response_format", "structured_outputs", "guided_json",
                                "guided_regex",    "guided_choice",      "guided_grammar"};
  return std::ranges::any_of(kKeys, [&](const char* key) { return body.contains(key); });
}

class Dispatch : public std::enable_shared_from_this<Dispatch> {
 public:
  Dispatch(Service& service, void (*endpoint)(const Call&), HttpRequest request, std::string api_key,
           std::shared_ptr<Reply> reply)
      : service_(service),
        endpoint_(endpoint),
        request_(std::move(request)),
        api_key_(std::move(api_key)),
        reply_(std::move(reply)) {
    ++service_.metrics.preparing;
  }
  ~Dispatch() { --service_.metrics.preparing; }

  // A glance sends most pictures straight to their own workers, which saves parsing them twice.
  void start() {
    if (request_.body.size() <= kLargestLightBody) return post(service_.light_work);
    post(seems_to_have_media(request_.body) ? service_.media_work : service_.heavy_work);
  }

 private:
  void post(WorkerPool& workers) {
    workers_ = &workers;
    if (!workers.try_post([self = shared_from_this()] { self->attempt(); })) {
      reply_->send(refuse(request_, ApiError(429, "Too many requests are waiting.")));
    }
  }

  void attempt() {
    try {
      if (!reply_->client_left()) parse();
    } catch (const ApiError& error) {
      reply_->send(refuse(request_, error));
    } catch (const std::exception& error) {
      reply_->send(refuse(request_, ApiError(500, error.what())));
    }
  }

  Json read_body() const {
    try {
      return parse_json(request_.body, service_.flags.max_json_depth);
    } catch (const std::invalid_argument& error) {
      throw ApiError(400, std::string("The body is not usable JSON: ") + error.what() + ".");
    }
  }

  // With the stored conversation that it continues.
  Workload workload_of(const Json& json) const {
    const Field previous = Field(&json)["previous_response_id"];
    const Workload earlier = previous.is_text() ? service_.responses.workload_of(previous.text()) : Workload{};
    return {std::max(work_in(json), earlier.work), request_.body.size() + earlier.bytes};
  }

  WorkerPool& workers_for(const Workload& workload, const Json& json) const {
    const auto [work, size] = workload;
    if (work == Work::downloads && service_.media_access.has_domains()) return service_.download_work;
    if (work != Work::text) return service_.media_work;
    const bool is_heavy = size > kLargestLightBody || (size > kLargestLightGrammar && has_grammar(json));
    return is_heavy ? service_.heavy_work : service_.light_work;
  }

  // A request that moves on is parsed again there: only its text counts against the limit on bodies that wait.
  void parse() {
    const Json json = read_body();
    const Workload workload = workload_of(json);
    WorkerPool& suited = workers_for(workload, json);
    &suited == workers_ ? run(json, workload.work) : post(suited);
  }

  void run(const Json& json, Work work) {
    const Field body(&json);
    body.object();
    std::string model = body["model"].text_or("");
    if (model.empty()) model = service_.flags.served_names.front();
    check_model_name(service_, model);
    endpoint_({service_, body, reply_, request_.path, std::string(request_.header(kIdHeader)), model, arrived_,
               dialect_of(request_), api_key_, work});
  }

  Service& service_;
  void (*endpoint_)(const Call&);
  HttpRequest request_;
  std::string api_key_;
  std::shared_ptr<Reply> reply_;
  WorkerPool* workers_ = nullptr;
  std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
};

}  // namespace

void dispatch(Service& service, void (*endpoint)(const Call&), HttpRequest request, std::string api_key,
              std::shared_ptr<Reply> reply) {
  std::make_shared<Dispatch>(service, endpoint, std::move(request), std::move(api_key), std::move(reply))->start();
}

// The message is left out of the log unless the fault is the server's, since it may quote the request.
HttpResponse refuse(const HttpRequest& request, const ApiError& error) {
  const std::string line = std::string(request.header(kIdHeader)) + ' ' + request.path.substr(0, 100) + ' ' +
                           std::to_string(error.status) + ' ';
  if (error.status == 500) log_error(line + error.what());
  if (error.status != 500 && request.path != "/health") log_info(line + error.param);
  return error.response(dialect_of(request));
}

}  // namespace windlass
