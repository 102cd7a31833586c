#include "server/batch/job.h"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "server/api/dispatch.h"
#include "server/api/field.h"
#include "server/api/router.h"
#include "server/api/service.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// Enough that a slot is never free for want of a request.
constexpr int kRequestsPerSlot = 4;
constexpr std::size_t kMaxBodyBytesInFlight = 128 << 20;
// Of answers that wait for an earlier one.
constexpr std::size_t kMaxWaitingBytes = 32 << 20;

// The job's own thread stands in for the network's.
class Inbox {
 public:
  void post(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(work));
    arrived_.notify_one();
  }

  void wait_and_run() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !posted_.empty(); });
    const std::vector<std::function<void()>> due = std::exchange(posted_, {});
    lock.unlock();
    for (const auto& work : due) work();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::function<void()>> posted_;
};

// No request of a batch streams.
class WholeReply final : public Reply {
 public:
  WholeReply(Inbox& inbox, std::function<void(const HttpResponse&)> receive)
      : inbox_(inbox), receive_(std::move(receive)) {}

  void send(HttpResponse response) override {
    post([receive = receive_, response = std::move(response)] { receive(response); });
  }
  void begin_stream() override {}
  void write(std::string /*events*/) override {}
  void end_stream(std::string /*events*/) override {}
  void post(std::function<void()> work) override { inbox_.post(std::move(work)); }
  void on_interruption(std::function<void(Interruption)> /*handler*/) override {}
  bool client_left() const override { return false; }

 private:
  Inbox& inbox_;
  std::function<void(const HttpResponse&)> receive_;
};

Json parse_line(const RequestLine& line, int max_depth) {
  if (line.is_cut) throw ApiError(413, "The line is longer than --max-body-bytes.");
  try {
    Json json = parse_json(line.text, max_depth + 1);
    if (json.is_object()) return json;
    throw std::invalid_argument("it is not an object");
  } catch (const std::invalid_argument& error) {
    throw ApiError(400, std::string("The line is not usable JSON: ") + error.what() + ". Each request takes one line.");
  }
}

HttpRequest read_request(const Field& line, const std::string& id) {
  line["custom_id"].json();
  if (to_lower(line["method"].text_or("post")) != "post") line["method"].fail("must be POST");
  const Field body = line["body"];
  if (body["stream"].flag_or(false)) body["stream"].fail("must be false in a batch");
  const std::string& url = line["url"].text();
  return {.method = "POST",
          .path = url.substr(0, url.find('?')),
          .headers = {{std::string(kIdHeader), id}},
          .body = dump(body.object())};
}

class Job {
 public:
  Job(std::unique_ptr<Service> service, RequestFile& requests, AnswerFile& answers)
      : requests_(requests),
        answers_(answers),
        most_in_flight_(kRequestsPerSlot * service->engine->limits().max_num_seqs),
        allowed_in_flight_(most_in_flight_),
        service_(std::move(service)) {
    router_.open(*service_);
  }

  std::int64_t run(const std::function<void(std::int64_t)>& on_written) {
    while (!entries_.empty() || requests_.peek() != nullptr) {
      if (!send_one() && in_flight_ > 0) inbox_.wait_and_run();
      if (write_ready()) on_written(requests_.taken() - std::ssize(entries_));
    }
    return failed_;
  }

 private:
  struct Entry {
    Answer answer;
    HttpRequest request;  // kept in case the queue is full
    std::string line;     // once it is answered
  };

  bool send_one() {
    if (in_flight_ >= allowed_in_flight_) return false;
    if (!turned_away_.empty()) {
      send(*turned_away_.front());
      turned_away_.pop_front();
      return true;
    }
    if (body_bytes_ > kMaxBodyBytesInFlight || waiting_bytes_ > kMaxWaitingBytes || !requests_.peek()) return false;
    const RequestLine line = requests_.take();
    Entry& entry = entries_.emplace_back(Entry{Answer{answers_.id_for(line), nullptr, line.number}});
    try {
      const Json json = parse_line(line, service_->flags.max_json_depth);
      entry.answer.custom_id = json.value("custom_id", Json());
      entry.request = read_request(Field(&json), entry.answer.id);
      body_bytes_ += entry.request.body.size();
      send(entry);
    } catch (const ApiError& error) {
      settle(entry, error.response(Dialect::openai));
    }
    return true;
  }

  void send(Entry& entry) {
    ++in_flight_;
    const auto reply = std::make_shared<WholeReply>(
        inbox_, [this, &entry](const HttpResponse& response) { receive(entry, response); });
    HttpRequest request = entry.request;
    Headers unused;
    std::optional<HttpResponse> refusal = router_.screen(request, unused);
    refusal ? reply->send(std::move(*refusal)) : router_.handle(std::move(request), reply);
  }

  // Neither a full queue nor a failed engine is the request's fault, so neither becomes its answer.
  void receive(Entry& entry, const HttpResponse& response) {
    --in_flight_;
    if (response.status == 503 || (response.status == 500 && !service_->engine->healthy())) {
      throw std::runtime_error("the engine has failed or stalled; run the same command again to go on");
    }
    const bool is_turned_away = response.status == 429;
    allowed_in_flight_ = std::clamp(is_turned_away ? in_flight_ : allowed_in_flight_ + 1, 1, most_in_flight_);
    is_turned_away ? turned_away_.push_back(&entry) : settle(entry, response);
  }

  void settle(Entry& entry, const HttpResponse& response) {
    body_bytes_ -= std::exchange(entry.request, {}).body.size();
    entry.line = entry.answer.to_line(response);
    waiting_bytes_ += sizeof(entry) + entry.line.capacity();
    if (response.status != 200) ++failed_;
  }

  bool write_ready() {
    const std::size_t before = entries_.size();
    for (; !entries_.empty() && !entries_.front().line.empty(); entries_.pop_front()) {
      answers_.append(entries_.front().line);
      waiting_bytes_ -= sizeof(Entry) + entries_.front().line.capacity();
    }
    return entries_.size() < before;
  }

  RequestFile& requests_;
  AnswerFile& answers_;
  Inbox inbox_;
  Router router_{{}};
  std::deque<Entry> entries_;  // in the file's order, from the first that is not yet written
  std::deque<Entry*> turned_away_;
  int most_in_flight_;
  int allowed_in_flight_;
  int in_flight_ = 0;
  std::size_t body_bytes_ = 0;
  std::size_t waiting_bytes_ = 0;
  std::int64_t failed_ = 0;
  std::unique_ptr<Service> service_;  // last, since it posts to the inbox until it has stopped
};

}  // namespace

std::int64_t run_job(std::unique_ptr<Service> service, RequestFile& requests, AnswerFile& answers,
                     const std::function<void(std::int64_t)>& on_written) {
  return Job(std::move(service), requests, answers).run(on_written);
}

}  // namespace windlass
