// Fits a conversation into the context, by leaving out its oldest messages.
#include <algorithm>

#include "server/api/conversation.h"

namespace windlass {
namespace {

// Where what is kept may begin, in order: at a user's message, and then between the steps of the latest one's tool
// loop. So no result is parted from its call.
std::vector<std::size_t> find_cuts(const Json& messages) {
  std::vector<std::size_t> cuts{0};
  std::vector<std::size_t> steps;
  for (std::size_t index = 1; index < messages.size(); ++index) {
    if (messages[index]["role"] == "user") {
      cuts.push_back(index);
      steps.clear();
    } else if (messages[index]["role"] == "assistant" && messages[index - 1]["role"] == "tool") {
      steps.push_back(index);
    }
  }
  cuts.insert(cuts.end(), steps.begin(), steps.end());
  return cuts;
}

std::ptrdiff_t count_media(const Json& content) {
  const auto is_media = [](const Json& part) { return part.is_object() && !part.contains("text"); };
  return std::count_if(content.begin(), content.end(), is_media);
}

}  // namespace

void ChatInput::write_prompt_from(std::size_t cut, Request& request) {
  const Json& messages = conversation_.messages;
  std::size_t task = messages.size();
  for (std::size_t index = 0; index < messages.size(); ++index) {
    if (messages[index]["role"] == "user") task = index;
  }
  Conversation kept{.variables = conversation_.variables,
                    .add_generation_prompt = conversation_.add_generation_prompt,
                    .continue_final_message = conversation_.continue_final_message};
  std::vector<MediaPart> kept_media;
  auto media = media_.begin();
  for (std::size_t index = 0; index < messages.size(); ++index) {
    const auto first_media = std::exchange(media, media + count_media(messages[index]["content"]));
    if (index < cut && index != task && messages[index]["role"] != "system") continue;
    kept.messages.push_back(messages[index]);
    kept_media.insert(kept_media.end(), first_media, media);
  }
  write(std::move(kept), kept_media, request);
}

void ChatInput::write_prompt_within(std::size_t tokens, Request& request) {
  const auto overflows = [&](std::size_t cut) {
    call_.check_wanted();
    request.media.clear();  // they hold memory that the next attempt may have to wait for
    try {
      write_prompt_from(cut, request);
    } catch (const ApiError& error) {
      if (error.code != kContextLengthExceeded) throw;
      return true;
    }
    return request.prompt.size() > tokens;
  };
  if (!overflows(0)) return;
  const std::vector<std::size_t> cuts = find_cuts(conversation_.messages);
  const std::size_t cut = *std::partition_point(cuts.begin(), cuts.end() - 1, overflows);
  request.media.clear();
  write_prompt_from(cut, request);
}

}  // namespace windlass
