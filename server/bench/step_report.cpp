#include "server/bench/step_bench.h"
#include "server/bench/table.h"
#include "server/support/json.h"

namespace windlass {
namespace {

std::string label(const StepResult& result) {
  const std::string length = std::to_string(result.length);
  if (result.kind == "vision") return "vision " + result.image + " (" + length + " tokens)";
  const std::string drafts = result.drafts > 0 ? ", checking " + std::to_string(result.drafts) + " drafts" : "";
  if (result.kind == "decode") return "decode x" + std::to_string(result.batch) + " at " + length + drafts;
  return "prefill " + length + (result.batch > 1 ? " x" + std::to_string(result.batch) : "");
}

std::string percent(double share) { return fixed(100 * share, 1) + "%"; }

TableRow result_row(const StepResult& result, const DeviceLimits& limits) {
  const double limit = result.limit_seconds(limits);
  return {label(result),
          figure(result.tokens / result.seconds),
          figure(result.tokens / result.best_seconds),
          figure(1e3 * result.seconds),
          figure(result.bytes / result.seconds / 1e9),
          figure(result.flops / result.seconds / 1e9),
          limit > 0 ? figure(result.tokens / limit) : "-",
          limit > 0 ? percent(limit / result.seconds) : "-",
          result.share_of_bandwidth ? percent(*result.share_of_bandwidth) : "-"};
}

std::string kernel_table(const StepResult& result) {
  double total = 0;
  for (const KernelTime& kernel : result.kernels) total += kernel.seconds;
  std::vector<TableRow> rows{{label(result), "launches", "us each", "ms", "share"}};
  for (const KernelTime& kernel : result.kernels) {
    const auto launches = static_cast<double>(kernel.launches);
    rows.push_back({"  " + kernel.name, fixed(launches / result.steps, 0), figure(1e6 * kernel.seconds / launches),
                    fixed(1e3 * kernel.seconds / result.steps, 3), percent(kernel.seconds / total)});
  }
  rows.push_back({"  all kernels", "", "", fixed(1e3 * total / result.steps, 3), ""});
  return format_table(rows);
}

Json result_json(const StepResult& result, const DeviceLimits& limits) {
  Json json{{"kind", result.kind},
            {"batch", result.batch},
            {"length", result.length},
            {"tokens_per_second", result.tokens / result.seconds},
            {"best_tokens_per_second", result.tokens / result.best_seconds},
            {"seconds", result.seconds},
            {"bytes_per_second", result.bytes / result.seconds},
            {"flops_per_second", result.flops / result.seconds}};
  if (result.drafts > 0) json["drafts"] = result.drafts;
  if (!result.image.empty()) json["image"] = result.image;
  if (const double limit = result.limit_seconds(limits); limit > 0) {
    json["limit_tokens_per_second"] = result.tokens / limit;
    json["share_of_limit"] = limit / result.seconds;
  }
  if (result.experts_reached) json["experts_reached"] = *result.experts_reached;
  if (result.share_of_bandwidth) json["share_of_bandwidth"] = *result.share_of_bandwidth;
  for (const KernelTime& kernel : result.kernels) {
    json["kernels"].push_back({{"name", kernel.name},
                               {"launches", static_cast<double>(kernel.launches) / result.steps},
                               {"seconds", kernel.seconds / result.steps}});
  }
  return json;
}

}  // namespace

std::string step_report_text(const StepReport& report) {
  std::string text = report.model + " in " + report.weight_type + " on " + report.device.name + " (" +
                     report.device.kernels + "), loaded in " + fixed(report.load_seconds, 2) + " s\n";
  if (report.limits.bytes_per_second > 0) {
    text += "Measured limits: " + figure(report.limits.bytes_per_second / 1e9) + " GB/s, " +
            figure(report.limits.flops_per_second / 1e9) + " GFLOP/s\n";
  }
  std::vector<TableRow> rows{{"", "tokens/s", "best", "ms", "GB/s", "GFLOP/s", "limit", "of limit", "of reads"}};
  if (report.experts > 0) rows.front().push_back("of " + std::to_string(report.experts) + " experts");
  for (const StepResult& result : report.results) {
    TableRow& row = rows.emplace_back(result_row(result, report.limits));
    if (report.experts > 0) row.push_back(result.experts_reached ? fixed(*result.experts_reached, 1) : "-");
  }
  text += "\n" + format_table(rows);
  for (const StepResult& result : report.results) {
    if (!result.kernels.empty()) text += "\n" + kernel_table(result);
  }
  return text;
}

std::string step_report_json(const StepReport& report) {
  Json json{
      {"model", report.model},
      {"dtype", report.weight_type},
      {"device", report.device.name},
      {"kernels", report.device.kernels},
      {"load_seconds", report.load_seconds},
      {"limits",
       {{"bytes_per_second", report.limits.bytes_per_second}, {"flops_per_second", report.limits.flops_per_second}}}};
  if (report.experts > 0) json["experts"] = report.experts;
  for (const StepResult& result : report.results) json["results"].push_back(result_json(result, report.limits));
  return dump(json) + "\n";
}

}  // namespace windlass
