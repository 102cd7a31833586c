// A batch's output: a line for each request, in their order. It is also the only record of how far a job has come.
#pragma once

#include "server/batch/request_file.h"
#include "server/http/http.h"
#include "server/media/descriptor.h"
#include "server/support/json.h"

namespace windlass {

struct Answer {
  std::string id;
  Json custom_id;
  std::int64_t line = 0;  // its request's

  std::string to_line(const HttpResponse& response) const;
};

class AnswerFile {
 public:
  // Throws if the file cannot be written, or another job is writing it.
  AnswerFile(std::string path, std::string model);

  // A digest of the model, the request and its place, by which a later run knows the answer.
  std::string id_for(const RequestLine& request) const;
  // Takes the requests that the file answers. Drops a last line that is not whole.
  // Throws, with the file untouched, if it holds anything else.
  void resume(RequestFile& requests);
  void append(std::string_view lines);

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string model_;
  Descriptor file_;
};

}  // namespace windlass
