// Sends a file's requests through the router, as a client would, and writes the answers in order.
#pragma once

#include <functional>

#include "server/batch/answer_file.h"

namespace windlass {

struct Service;

// Runs until every remaining request is answered, and returns how many got an error. `on_written` is told how many
// answers the file holds. Throws if the engine or a file fails; what has been written then stands.
std::int64_t run_job(std::unique_ptr<Service> service, RequestFile& requests, AnswerFile& answers,
                     const std::function<void(std::int64_t)>& on_written);

}  // namespace windlass
