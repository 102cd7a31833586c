#include "graph/conformance/conformance.h"

#include "graph/conformance/trial.h"

namespace windlass {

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
  for (const auto& [name, body] : checks) {
    if (name.find(filter) == std::string::npos) continue;
    CheckResult& result = results.emplace_back(CheckResult{.name = name});
    conformance::Trial trial(backend);
    try {
      body(trial);
    } catch (const std::exception& error) {
      result.failure = error.what();
    }
    result.error = trial.worst_error();
    result.declined = trial.declined();
    if (report) report(result);
  }
  return results;
}

}  // namespace windlass
