#include "graph/pattern.h"

namespace windlass::pattern {
namespace {

bool match_each(std::span<const Pattern> patterns, std::span<const Value> values, const Rest& rest) {
  if (patterns.empty()) return rest();
  return !values.empty() && values.front() && patterns.front().match(values.front(), [&] {
    return match_each(patterns.subspan(1), values.subspan(1), rest);
  });
}

}  // namespace

Pattern any(Value& slot) {
  return {[&slot](const Value& value, const Rest& rest) {
    if (slot) return slot == value && rest();
    slot = value;
    if (rest()) return true;
    slot = {};
    return false;
  }};
}

Pattern named(Value& slot, Pattern inner) {
  return {[bind = any(slot), inner = std::move(inner)](const Value& value, const Rest& rest) {
    return bind.match(value, [&] { return inner.match(value, rest); });
  }};
}

Pattern node(std::string_view name, std::vector<Pattern> inputs) {
  return {[name, inputs = std::move(inputs)](const Value& value, const Rest& rest) {
    return name_of(value.node->op) == name && match_each(inputs, value.node->inputs, rest);
  }};
}

Pattern either(Pattern first, Pattern second) {
  return {[first = std::move(first), second = std::move(second)](const Value& value, const Rest& rest) {
    return first.match(value, rest) || second.match(value, rest);
  }};
}

Pattern operator+(const Pattern& a, const Pattern& b) { return either(is<op::Add>(a, b), is<op::Add>(b, a)); }

Pattern operator*(const Pattern& a, const Pattern& b) { return either(is<op::Multiply>(a, b), is<op::Multiply>(b, a)); }

}  // namespace windlass::pattern
