#include "graph/conformance/conformance.h"

#include "graph/conformance/trial.h"

namespace windlass {

CheckResult conformance::run_check(Backend& backend, const Check& check) {
  CheckResult result{.name = check.name};
  Trial trial(backend);
  try {
    check.body(trial);
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  result.error = trial.worst_error();
  result.declined = trial.declined();
  return result;
}

std::vector<CheckResult> check_conformance(Backend& backend, std::string_view filter,
                                           const std::function<void(const CheckResult&)>& report) {
  conformance::Checks checks;
  add_primitive_checks(checks);
  add_linear_checks(checks);
  add_quantised_checks(checks);
  add_attention_checks(checks);
  add_recurrence_checks(checks);
  add_norm_checks(checks);
  add_expert_checks(checks);
  add_sampling_checks(checks);

  std::vector<CheckResult> results;
  for (const conformance::Check& check : checks) {
    if (check.name.find(filter) == std::string::npos) continue;
    results.push_back(run_check(backend, check));
    if (report) report(results.back());
  }
  return results;
}

}  // namespace windlass
