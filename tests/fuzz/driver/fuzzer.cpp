// libFuzzer's entry points. Changing bytes mostly breaks JSON, so targets that take it have their values changed too.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <random>

#include "server/support/json.h"
#include "tests/fuzz/targets/targets.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

namespace windlass::fuzz {
namespace {

const Target* chosen = nullptr;

void list_values(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& member : value) list_values(member, values);
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  bool one_in(unsigned count) { return random_() % count == 0; }

  void change(Json& document) {
    static const Json extremes =
        parse_json(R"([null, true, false, 0, 1, 2, -1, 0.5, 1e-40, 1e308, 2147483647, 2147483648,
        -2147483649, 9007199254740992, 18446744073709551615, "", " ", "\u0000", "<|image_pad|>", [], [[]], [0], {}])");
    Json& value = any_value(document);
    if (value.is_string() && !one_in(4)) {
      change_text(value.get_ref<std::string&>());
    } else if (value.is_structured() && !value.empty() && !one_in(4)) {
      const auto member = any_member(value);
      value.is_array() && one_in(2) ? value.push_back(Json(*member)) : void(value.erase(member));
    } else {
      value = extremes[random_() % extremes.size()];
    }
  }

  // Half the time at the top, where a request's options are.
  void graft(Json& document, Json& donor) {
    const bool at_top = one_in(2);
    Json& to = at_top ? document : any_value(document);
    Json& from = at_top ? donor : any_value(donor);
    if (to.is_object() && from.is_object() && !from.empty()) {
      const auto member = any_member(from);
      to[member.key()] = *member;
    } else {
      to.is_array() ? to.push_back(from) : void(to = from);
    }
  }

 private:
  static void change_text(std::string& text) {
    constexpr std::size_t kGrowth = 16;
    const std::size_t size = text.size();
    text.resize(size + kGrowth);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  }

  Json::iterator any_member(Json& value) { return std::next(value.begin(), random_() % value.size()); }

  Json& any_value(Json& document) {
    std::vector<Json*> values;
    list_values(document, values);
    return *values[random_() % values.size()];
  }

  std::mt19937 random_;
};

std::optional<Json> read_json(std::string_view input) {
  return chosen->takes_json ? try_parse_json(input) : std::nullopt;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const Target& target : kTargets) {
    if (std::count(*argv, *argv + *argc, "--" + std::string(target.name)) > 0) chosen = &target;
  }
  if (chosen != nullptr) return 0;
  std::cerr << "Give --NAME, for a folder of tests/fuzz/corpus.\n";
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  chosen->run({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  Mutator mutator(seed);
  std::optional<Json> document = read_json({data, size});
  if (!document || mutator.one_in(8)) return LLVMFuzzerMutate(data, size, most);
  mutator.change(*document);
  return dump(*document).copy(data, most);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* first, std::size_t first_size, const char* second,
                                                 std::size_t second_size, char* out, std::size_t most, unsigned seed) {
  std::optional<Json> document = read_json({first, first_size});
  std::optional<Json> donor = read_json({second, second_size});
  if (!document || !donor) {
    const std::string spliced = std::string(first, seed % (first_size + 1)).append(second, second_size);
    return spliced.copy(out, most);
  }
  Mutator(seed).graft(*document, *donor);
  return dump(*document).copy(out, most);
}

}  // namespace windlass::fuzz
