// windlass devices: what this machine can run on, and whether its kernels are right.
#include <algorithm>
#include <iomanip>
#include <iostream>

#include "graph/conformance/conformance.h"
#include "scheduler/sizing.h"
#include "server/loading/model_flags.h"

namespace windlass {
namespace {

struct DevicesFlags {
  DeviceOptions device{.device = ""};
  bool check = false;
  std::string filter;
};

void print_devices() {
  for (const AvailableDevice& device : available_devices()) {
    std::cout << std::left << std::setw(10) << device.option << device.name << ", " << format_bytes(device.memory_bytes)
              << "; kernels:";
    for (const std::string& kernels : device.kernels) std::cout << ' ' << kernels;
    std::cout << '\n';
  }
}

// What the flags name, or else every device in each of its tiers.
std::vector<DeviceOptions> checked_devices(const DeviceOptions& asked) {
  if (!asked.device.empty() && asked.gpu_tier != "auto") return {asked};
  std::vector<DeviceOptions> chosen;
  for (const AvailableDevice& device : available_devices()) {
    if (!asked.device.empty() && !device.answers_to(asked.device)) continue;
    for (const std::string& kernels : device.kernels) {
      if (asked.gpu_tier == "auto" || asked.gpu_tier == kernels)
        chosen.push_back({device.option, kernels, asked.threads});
    }
  }
  // The factory says why a device or tier is missing.
  if (chosen.empty()) chosen.push_back({asked.device.empty() ? "gpu" : asked.device, asked.gpu_tier, asked.threads});
  return chosen;
}

void print_result(const CheckResult& result) {
  const char* verdict = result.skipped() ? "  skip  " : "  ok    ";
  std::cout << (result.failed() ? "  FAIL  " : verdict) << std::left << std::setw(40) << result.name << ' ';
  if (result.passed()) std::cout << std::fixed << std::setprecision(2) << result.error << " of the tolerance";
  if (result.skipped()) std::cout << "the back end declines this " << result.declined;
  std::cout << result.failure << '\n' << std::flush;
}

int check_devices(const DevicesFlags& flags) {
  std::int64_t passed = 0;
  std::int64_t failed = 0;
  std::int64_t skipped = 0;
  for (DeviceOptions& options : checked_devices(flags.device)) {
    options.build_ahead = false;
    options.batch_invariant = flags.device.batch_invariant;
    const auto backend = make_backend(options);
    std::cout << backend->device().name << " (" << backend->device().kernels << ")\n";
    const std::vector<CheckResult> results = check_conformance(*backend, flags.filter, print_result);
    if (results.empty()) throw std::invalid_argument("--filter: no check has '" + flags.filter + "' in its name");
    passed += std::ranges::count_if(results, &CheckResult::passed);
    failed += std::ranges::count_if(results, &CheckResult::failed);
    skipped += std::ranges::count_if(results, &CheckResult::skipped);
  }
  std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  return failed == 0 ? 0 : 1;
}

}  // namespace

void add_devices_command(Command& parent) {
  auto flags = std::make_shared<DevicesFlags>();
  Command command = parent.subcommand("devices", "List what Windlass can run on");
  add_device_flags(command, flags->device);
  command.flag("--check", flags->check, "Run every kernel against the reference: on --device, or else on all");
  command.option("--filter", flags->filter, "Run only the checks with this in their names");
  command.on_run([flags] {
    if (flags->check) return check_devices(*flags);
    print_devices();
    return 0;
  });
}

}  // namespace windlass
