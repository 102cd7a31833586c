// GET /v1/models and /v1/models/NAME.
#include <algorithm>
#include <array>
#include <ctime>

#include "server/api/endpoints.h"

namespace windlass {
namespace {

std::string rfc3339(std::time_t time) {
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &utc));
  return text.data();
}

// OpenAI's members, then vLLM's and ours, then Anthropic's.
Json card(const Service& service, const std::string& name) {
  return {{"id", name},
          {"object", "model"},
          {"created", service.created},
          {"owned_by", "windlass"},
          {"root", service.flags.model.model},
          {"parent", nullptr},
          {"max_model_len", service.max_model_len()},
          {"vision", service.info().vision.has_value()},
          {"type", "model"},
          {"display_name", name},
          {"created_at", rfc3339(service.created)},
          {"lifecycle", "active"}};
}

}  // namespace

void check_model_name(const Service& service, const std::string& name) {
  const std::vector<std::string>& names = service.flags.served_names;
  if (std::ranges::count(names, name) > 0) return;
  throw ApiError(404, "The model " + quote(name) + " does not exist. This server has " + quote(names.front()) + ".",
                 "model", "model_not_found");
}

std::string model_list(const Service& service) {
  Json cards = Json::array();
  for (const std::string& name : service.flags.served_names) cards.push_back(card(service, name));
  return dump({{"object", "list"}, {"data", cards}, {"has_more", false}});
}

std::string model_card(const Service& service, const std::string& name) {
  check_model_name(service, name);
  return dump(card(service, name));
}

}  // namespace windlass
