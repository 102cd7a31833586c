#include "server/api/workload.h"

#include <algorithm>

#include "server/media/reader.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// OpenAI's parts are known by their key, and Anthropic's by their source's type.
bool holds_media(const std::string& key, const Json& value) {
  if (key != "source") return key == "image_url" || key == "video_url";
  const auto type = value.find("type");
  return type != value.end() && (*type == "base64" || *type == "url");
}

}  // namespace

// Looks wherever a part may lie, since the endpoints nest them differently.
Work work_in(const Json& body) {
  Work work = Work::text;
  for (auto member = body.begin(); body.is_structured() && member != body.end(); ++member) {
    if (body.is_object() && holds_media(member.key(), *member)) {
      const Json& url = member->contains("url") ? member->at("url") : *member;
      const bool is_remote = url.is_string() && is_remote_url(url.get_ref<const std::string&>());
      work = std::max(work, is_remote ? Work::downloads : Work::media);
    } else if (member->is_structured()) {
      work = std::max(work, work_in(*member));
    }
  }
  return work;
}

bool seems_to_have_media(std::string_view body) {
  constexpr std::size_t kGlanceBytes = 64 << 10;
  const std::string_view opening = body.substr(0, kGlanceBytes);
  return contains(opening, R"("image_url")") || contains(opening, R"("video_url")") ||
         contains(opening, R"("media_type")");
}

}  // namespace windlass
