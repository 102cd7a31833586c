// The endpoints that take a JSON body. Each runs on a worker thread, and either throws ApiError or answers the call.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/api/field.h"
#include "server/api/service.h"

namespace windlass {

struct Call {
  Service& service;
  Field body;
  std::shared_ptr<Reply> reply;
  std::string path;
  std::string id;
  std::string model;  // the served name that it asked for
  std::chrono::steady_clock::time_point arrived;
  Dialect dialect = Dialect::openai;
  std::string api_key;  // as it was sent, whether or not the server needs one
  Work work = Work::text;

  // Throws if the client has left. Long work calls it between its pieces.
  void check_wanted() const {
    if (reply->client_left()) throw ApiError(kClientClosedRequest, "The client has left.");
  }
};

void chat_completions(const Call& call);
void completions(const Call& call);
void responses(const Call& call);
void messages(const Call& call);
void count_tokens(const Call& call);
void tokenize(const Call& call);
void detokenize(const Call& call);

// These take no body, and return JSON.
std::string tokenizer_info(const Service& service);
std::string model_list(const Service& service);
std::string model_card(const Service& service, const std::string& name);

// Throws a 404 unless the service answers to this name.
void check_model_name(const Service& service, const std::string& name);

}  // namespace windlass
