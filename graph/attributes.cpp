#include "graph/attributes.h"

#include <tuple>

namespace windlass {
namespace {

// A structured binding must take every member, so a struct with more members than kFields has names does not compile.
template <class Struct>
auto members_of(const Struct& whole) {
  constexpr std::size_t kCount = Struct::kFields.size();
  if constexpr (kCount == 0) {
    static_assert(std::is_empty_v<Struct>, "name each member in kFields");
    return std::tuple{};
  } else if constexpr (kCount == 1) {
    const auto& [a] = whole;
    return std::tie(a);
  } else if constexpr (kCount == 2) {
    const auto& [a, b] = whole;
    return std::tie(a, b);
  } else if constexpr (kCount == 3) {
    const auto& [a, b, c] = whole;
    return std::tie(a, b, c);
  } else if constexpr (kCount == 4) {
    const auto& [a, b, c, d] = whole;
    return std::tie(a, b, c, d);
  } else if constexpr (kCount == 5) {
    const auto& [a, b, c, d, e] = whole;
    return std::tie(a, b, c, d, e);
  } else if constexpr (kCount == 6) {
    const auto& [a, b, c, d, e, f] = whole;
    return std::tie(a, b, c, d, e, f);
  } else if constexpr (kCount == 7) {
    const auto& [a, b, c, d, e, f, g] = whole;
    return std::tie(a, b, c, d, e, f, g);
  } else if constexpr (kCount == 8) {
    const auto& [a, b, c, d, e, f, g, h] = whole;
    return std::tie(a, b, c, d, e, f, g, h);
  } else {
    const auto& [a, b, c, d, e, f, g, h, i, j, k] = whole;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k);
  }
}

template <class Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  return std::data(names)[static_cast<std::size_t>(value)];
}

std::string_view spelling_of(Activation value) {
  return pick(value, {"none", "silu", "gelu", "gelu_tanh", "quick_gelu", "sigmoid", "tanh"});
}
std::string_view spelling_of(DType value) { return name_of(value); }
std::string_view spelling_of(NormKind value) { return pick(value, {"rms", "layer"}); }
std::string_view spelling_of(Pairing value) { return pick(value, {"rotate_half", "interleaved"}); }
std::string_view spelling_of(CachePart value) { return pick(value, {"keys", "values"}); }
std::string_view spelling_of(Scoring value) { return pick(value, {"softmax", "sigmoid"}); }

template <class T>
Attribute describe(std::string_view name, const T& value) {
  if constexpr (requires { T::kFields; }) {
    Attribute::List members;
    std::apply([&](const auto&... member) { (members.push_back(describe(T::kFields[members.size()], member)), ...); },
               members_of(value));
    return {name, std::move(members)};
  } else if constexpr (requires { value.has_value(); }) {
    return value ? describe(name, *value) : Attribute{name, {}};
  } else if constexpr (std::is_same_v<T, Weight>) {
    return value ? Attribute{name, value} : Attribute{name, {}};
  } else if constexpr (std::is_enum_v<T>) {
    return {name, std::string(spelling_of(value))};
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, float> || std::is_same_v<T, std::string>) {
    return {name, value};
  } else if constexpr (std::is_integral_v<T>) {
    return {name, std::int64_t{value}};
  } else {
    Attribute::List items;
    for (const auto& item : value) items.push_back(describe("", item));
    return {name, std::move(items)};
  }
}

template <class T>
void add_settings(const std::string& path, const T& value, const T& unset, std::vector<std::string>& settings) {
  if constexpr (requires { T::kFields; }) {
    const std::string prefix = path.empty() ? path : path + '.';
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      (add_settings(prefix + std::string(T::kFields[kIndex]), std::get<kIndex>(members_of(value)),
                    std::get<kIndex>(members_of(unset)), settings),
       ...);
    }(std::make_index_sequence<T::kFields.size()>{});
  } else if constexpr (requires { value.has_value(); }) {
    if (!value) return;
    settings.push_back(path);
    add_settings(path, *value, {}, settings);
  } else if constexpr (requires { T::value_type::kFields; }) {
    for (const auto& item : value) add_settings(path, item, {}, settings);
  } else if constexpr (std::is_enum_v<T>) {
    if (value != unset) settings.push_back(path + '=' + std::string(spelling_of(value)));
  } else if (value != unset) {
    settings.push_back(path);
  }
}

}  // namespace

bool Attribute::operator==(const Attribute& other) const { return name == other.name && value == other.value; }

Attribute::List attributes_of(const Op& operation) {
  return std::visit([](const auto& attributes) { return std::get<Attribute::List>(describe("", attributes).value); },
                    operation);
}

std::vector<std::string> settings_of(const Op& operation) {
  std::vector<std::string> settings;
  std::visit([&](const auto& attributes) { add_settings("", attributes, {}, settings); }, operation);
  return settings;
}

const op::Linear* product_of(const Node& node) {
  const auto* mixture = node.as<op::ExpertLinear>();
  return mixture ? &mixture->product : node.as<op::Linear>();
}

bool operator==(const Node& a, const Node& b) {
  return a.op.index() == b.op.index() && a.inputs == b.inputs && a.outputs == b.outputs &&
         attributes_of(a.op) == attributes_of(b.op);
}

}  // namespace windlass
