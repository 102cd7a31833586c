// The C interface of the Rust library in this folder, and the helpers that call it from C++.
// A function that can fail returns false or null, and appends the reason to its last argument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace windlass::ffi {

// Elements of the type that the function names, borrowed for the call.
struct Slice {
  const void* data;
  std::size_t size;
};

struct Sink {
  void* target;
  void (*append)(void* target, Slice elements);
};

struct ImageSize {
  std::uint32_t width;
  std::uint32_t height;
};

struct Tokenizer;
struct Template;
struct Factory;
struct Matcher;

extern "C" {
void wl_utf8_lossy(Slice bytes, Sink text);

Tokenizer* wl_tokenizer_new(Slice json, Sink error);
void wl_tokenizer_free(Tokenizer* tokenizer);
// As JSON: the model's type, the normalizer, the decoder, and `added_tokens` as pairs of an id and a token.
void wl_tokenizer_stages(const Tokenizer* tokenizer, Sink json);
// Takes members of a tokenizer.json, other than its model. Added tokens join those that it has; the rest replace.
bool wl_tokenizer_amend(Tokenizer* tokenizer, Slice json, Sink error);
// Goes through the whole vocabulary.
std::size_t wl_tokenizer_size(const Tokenizer* tokenizer);
// As the model's vocabulary spells it.
void wl_token_text(const Tokenizer* tokenizer, std::uint32_t token, Sink text);
// Added tokens are found first, and `mark` is then removed: one that it interrupts is encoded as ordinary text.
bool wl_encode(const Tokenizer* tokenizer, Slice text, Slice mark, Sink tokens, Sink error);
// Puts the special tokens around one text's tokens, or around two. `second` may be null.
bool wl_post_process(const Tokenizer* tokenizer, Slice first, const Slice* second, Sink tokens, Sink types, Sink error);
bool wl_decode(const Tokenizer* tokenizer, Slice tokens, Sink text, Sink error);

// `format_now` is strftime of the present time, into 256 bytes.
Template* wl_template_new(Slice source, std::size_t (*format_now)(Slice format, char* text), Sink error);
void wl_template_free(Template* compiled);
bool wl_template_render(const Template* compiled, Slice variables_json, Sink text, Sink error);

// `token_bytes` has a Slice for each token. A special token's text follows a byte 0xFF.
Factory* wl_factory_new(const Tokenizer* tokenizer, Slice token_bytes, Slice eos_tokens, Sink error);
void wl_factory_free(Factory* factory);
// Takes a JSON list of [name, kind, source], kind being lark, json or regex. The first refers to the others as @name.
Matcher* wl_matcher_new(const Factory* factory, Slice grammars_json, Sink error);
Matcher* wl_matcher_clone(const Matcher* matcher);
// A cheaper copy, which shares the lexer, and so its lock.
Matcher* wl_matcher_fork(const Matcher* matcher);
void wl_matcher_free(Matcher* matcher);
// Consumes the tokens, and gives the next one's mask in 32-bit words.
bool wl_matcher_step(Matcher* matcher, Slice tokens, Sink mask, Sink error);

// Reads only the header.
bool wl_image_size(Slice file, ImageSize* size, Sink error);
// Gives upright 8-bit RGB, or RGBA if the image has transparency.
bool wl_image_decode(Slice file, ImageSize* size, Sink pixels, Sink error);
bool wl_jpeg_encode(Slice rgb, const ImageSize* size, Sink file, Sink error);
}

// The crate's own message.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class Container>
Slice in(const Container& elements) {
  return {elements.data(), elements.size()};
}

template <class Container>
Sink out(Container& container) {
  return {&container, [](void* target, Slice elements) {
            auto& to = *static_cast<Container*>(target);
            const auto* first = static_cast<const typename Container::value_type*>(elements.data);
            to.insert(to.end(), first, first + elements.size);
          }};
}

// Throws Error if the function fails.
template <class Function, class... Arguments>
auto call(Function function, Arguments... arguments) {
  std::string error;
  auto result = function(arguments..., out(error));
  if (!result) throw Error(error);
  return result;
}

}  // namespace windlass::ffi
