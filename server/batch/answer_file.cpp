#include "server/batch/answer_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <limits>
#include <system_error>

#include "model_runner/sha256.h"
#include "server/support/text.h"

namespace windlass {
namespace {

std::string opening_of(const std::string& id) { return R"({"id":")" + id + R"(","custom_id":)"; }

Json error_of(const HttpResponse& response, std::int64_t line) {
  if (response.status == 200) return nullptr;
  const Json error = parse_json(response.body).at("error");
  const Json code = error.value("code", Json());
  return {{"code", code.is_null() ? error.at("type") : code}, {"message", error.at("message")}, {"line", line}};
}

}  // namespace

std::string Answer::to_line(const HttpResponse& response) const {
  return opening_of(id) + dump(custom_id) + R"(,"response":{"status_code":)" + std::to_string(response.status) +
         R"(,"request_id":")" + id + R"(","body":)" + response.body + R"(},"error":)" + dump(error_of(response, line)) +
         "}\n";
}

AnswerFile::AnswerFile(std::string path, std::string model)
    : path_(std::move(path)),
      model_(std::move(model)),
      file_{open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)} {
  if (file_.number < 0) fail_to_write();
  if (std::filesystem::is_regular_file(path_) && flock(file_.number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error("another run-batch is writing " + path_);
  }
}

void AnswerFile::fail_to_write() const {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

std::string AnswerFile::id_for(const RequestLine& request) const {
  const auto digest = Sha256().add(model_ + '\n' + std::to_string(request.place) + '\n').add(request.text).finish();
  return "batch_req_" + to_hex(std::span(digest).first(12));
}

void AnswerFile::resume(RequestFile& requests) {
  if (!std::filesystem::is_regular_file(path_)) return;
  const auto fail_foreign = [&] {
    throw std::runtime_error("line " + std::to_string(requests.taken() + 1) + " of " + path_ + " is not " + model_ +
                             "'s answer to that request of " + requests.path() +
                             ", so the job cannot go on from there. Remove the file, or name another");
  };
  std::ifstream file(path_, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
  for (; file.peek() != EOF; requests.take()) {
    const std::streamoff start = file.tellg();
    const RequestLine* request = requests.peek();
    if (request == nullptr) fail_foreign();
    const std::string expected = opening_of(id_for(*request));
    std::string opening(expected.size(), '\0');
    opening.resize(file.read(opening.data(), std::ssize(opening)).gcount());
    if (!expected.starts_with(opening)) fail_foreign();
    if (file.ignore(std::numeric_limits<std::streamsize>::max(), '\n').eof()) {
      if (ftruncate(file_.number, start) != 0) fail_to_write();
      return;
    }
  }
}

void AnswerFile::append(std::string_view lines) {
  while (!lines.empty()) {
    const ssize_t written = write(file_.number, lines.data(), lines.size());
    if (written < 0 && errno != EINTR) fail_to_write();
    lines.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace windlass
