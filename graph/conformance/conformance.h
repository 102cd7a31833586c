// One suite that checks every kernel of a back end against the reference back end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace windlass {

struct CheckResult {
  std::string name;
  double error = 0;  // the worst error, as a share of the tolerance
  std::string failure;
  std::string declined;  // the first op that the back end would not run; the rest of the check still ran

  bool failed() const { return !failure.empty(); }
  // Whether it ran to its end, and so would fail again.
  bool is_wrong() const { return !(error <= 1); }
  bool skipped() const { return !failed() && !declined.empty(); }
  bool passed() const { return !failed() && !skipped(); }
};

// Runs the checks whose names contain `filter`, reporting each as it ends. Replaces the back end's KV cache.
std::vector<CheckResult> check_conformance(Backend& backend, std::string_view filter = {},
                                           const std::function<void(const CheckResult&)>& report = {});

}  // namespace windlass
