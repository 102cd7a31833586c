#include "server/web/assets.h"

#include <array>

// Defines `name` as the text of a file.
#define EMBED(name, path)                                                                      \
  extern "C" const char name[]; /* NOLINT(bugprone-macro-parentheses): a declarator */         \
  asm(".pushsection .rodata\n.global " #name "\n.hidden " #name "\n" #name ": .incbin \"" path \
      "\"\n.byte 0\n.popsection")

EMBED(kOpenApi, PAGE "../api/openapi.json");
EMBED(kPage, PAGE "index.html");
EMBED(kStyle, PAGE "chat.css");
EMBED(kChatScript, PAGE "chat.js");
EMBED(kChatListScript, PAGE "chat-list.js");
EMBED(kClientScript, PAGE "client.js");
EMBED(kComposerScript, PAGE "composer.js");
EMBED(kConnectionScript, PAGE "connection.js");
EMBED(kConversationScript, PAGE "conversation.js");
EMBED(kDomScript, PAGE "dom.js");
EMBED(kExchangeScript, PAGE "exchange.js");
EMBED(kMarkdownScript, PAGE "markdown.js");
EMBED(kPatchScript, PAGE "patch.js");
EMBED(kPicturesScript, PAGE "pictures.js");
EMBED(kSettingsScript, PAGE "settings.js");
EMBED(kStoreScript, PAGE "store.js");
EMBED(kTranscriptScript, PAGE "transcript.js");
EMBED(kTurnViewScript, PAGE "turn-view.js");
EMBED(kMarkdownLibrary, MODULES "markdown-it/dist/browser/markdown-it.umd.min.js");
EMBED(kHighlightLibrary, MODULES "@highlightjs/cdn-assets/highlight.min.js");
EMBED(kLightCode, MODULES "@highlightjs/cdn-assets/styles/github.min.css");
EMBED(kDarkCode, MODULES "@highlightjs/cdn-assets/styles/github-dark.min.css");

namespace windlass {
namespace {

// Even if a model's output got past the Markdown renderer, it could neither run nor fetch anything.
constexpr const char* kPolicy = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

struct Asset {
  std::string_view path;
  const char* type;
  const char* text;
};

constexpr std::array kAssets = {
    Asset{"/", "text/html", kPage},
    Asset{"/web/chat.css", "text/css", kStyle},
    Asset{"/web/chat.js", "text/javascript", kChatScript},
    Asset{"/web/chat-list.js", "text/javascript", kChatListScript},
    Asset{"/web/client.js", "text/javascript", kClientScript},
    Asset{"/web/composer.js", "text/javascript", kComposerScript},
    Asset{"/web/connection.js", "text/javascript", kConnectionScript},
    Asset{"/web/conversation.js", "text/javascript", kConversationScript},
    Asset{"/web/dom.js", "text/javascript", kDomScript},
    Asset{"/web/exchange.js", "text/javascript", kExchangeScript},
    Asset{"/web/markdown.js", "text/javascript", kMarkdownScript},
    Asset{"/web/patch.js", "text/javascript", kPatchScript},
    Asset{"/web/pictures.js", "text/javascript", kPicturesScript},
    Asset{"/web/settings.js", "text/javascript", kSettingsScript},
    Asset{"/web/store.js", "text/javascript", kStoreScript},
    Asset{"/web/transcript.js", "text/javascript", kTranscriptScript},
    Asset{"/web/turn-view.js", "text/javascript", kTurnViewScript},
    Asset{"/web/markdown-it.js", "text/javascript", kMarkdownLibrary},
    Asset{"/web/highlight.js", "text/javascript", kHighlightLibrary},
    Asset{"/web/code-light.css", "text/css", kLightCode},
    Asset{"/web/code-dark.css", "text/css", kDarkCode},
};

}  // namespace

std::optional<HttpResponse> web_asset(std::string_view path) {
  for (const Asset& asset : kAssets) {
    if (asset.path != path) continue;
    return HttpResponse{200,
                        asset.text,
                        std::string(asset.type) + "; charset=utf-8",
                        {{"Content-Security-Policy", kPolicy}, {"Cache-Control", "no-cache"}}};
  }
  return std::nullopt;
}

std::string_view openapi_document() { return kOpenApi; }

}  // namespace windlass
