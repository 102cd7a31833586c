#include "gpu/steps/separate_launches.h"

#include "gpu/steps/link_fusion.h"

namespace windlass::gpu {
namespace {

Tier phase_tier(const Device& device, const PhaseFeatures& features) {
  return features.f32_products ? Tier::portable : std::min(device.tier(), Tier::mma);
}

KernelSpec phase_spec(const Device& device, const char* file, const char* name, PhaseFeatures features) {
  const bool is_gpu = device.traits().is_gpu;
  if (!is_gpu) {  // its compiler is slow, so a few small builds serve all
    features.ragged = features.factors = features.four_sections = features.gate_limits = true;
    features.expert_biases = features.experts;
    features.wide_head_norms = features.head_norms;
  }
  if (device.tier() == Tier::portable) features.fp8_cache = false;  // it needs no build of its own
  features.expert_scales = false;                                   // only routing has them
  KernelSpec spec{.file = file, .name = name, .defines = features.defines(), .tier = phase_tier(device, features)};
  spec.defines["BEGINS_NORMS"] = device.tier() != Tier::portable;
  if (!is_gpu) spec.defines["PARTIALS_IN_FLIGHT"] = 2;
  // With more to hold for each column, larger batches would leave room for few work-groups on a unit.
  if (!is_gpu || features.post_norms || features.experts) spec.defines["BATCH"] = 2;
  return spec;
}

// They spread little work over more units.
KernelSpec in_small_groups(const Device& device, KernelSpec spec) {
  if (device.traits().is_gpu) spec.group_size = 64;
  return spec;
}

Grid quads_of(Kernel& kernel, std::int64_t rows, const EpiloguePhase& epilogue) {
  return {ceil_div(rows * epilogue.record.pairs / 4, group_size(kernel))};
}

// Returns the product that reads what was staged.
ProductPhase stage(const Multiplication& link, Launches& launches) {
  const Staging& staging = link.staging;
  ProductPhase product = link.product;
  if (staging.input == Staging::Input::weights) {
    launches.add(*staging.kernel, {staging.groups}, product.at[args::kProductWeights], staging.to);
    product.at[args::kProductWeights] = staging.to;
  } else {
    launches.add(*staging.kernel, {staging.groups}, product.at[args::kProductOperand], staging.to, staging.factors,
                 product.record.shares.depth, link.epilogue.record.norm, link.epilogue.at[args::kSquares]);
    product.at[args::kProductOperand] = staging.to;
    product.at[args::kProductPartials] = staging.factors;
  }
  return product;
}

}  // namespace

Kernel& prepare_kernel(Device& device, const PhaseFeatures& features, bool has_little_work) {
  const PhaseFeatures own{
      .ragged = features.ragged, .post_norms = features.post_norms, .f32_products = features.f32_products};
  const KernelSpec spec = phase_spec(device, "prepare_rows.cl", "prepare_rows", own);
  return device.kernel(has_little_work ? in_small_groups(device, spec) : spec);
}

SeparateLaunches::SeparateLaunches(Device& device, const PhaseFeatures& features)
    : device_(device),
      prepare_rows_(prepare_kernel(device, features)),
      finish_quads_(
          device.kernel(in_small_groups(device, phase_spec(device, "finish_phases.cl", "finish_quads", features)))),
      finish_and_prepare_rows_(
          device.kernel(phase_spec(device, "finish_phases.cl", "finish_and_prepare_rows", features))) {
  if (!features.experts) return;
  const auto routing = [&](const char* name, int on_gpu) {
    return &device.kernel({.file = "routing_phases.cl",
                           .name = name,
                           .defines = {{"EXPERT_SCALES", features.expert_scales || !device.traits().is_gpu}},
                           .group_size = device.traits().is_gpu ? on_gpu : 64,
                           .tier = phase_tier(device, features)});
  };
  route_rows_ = routing("route_rows", device.policy().reorders_for_few_rows() ? 128 : 256);  // as the persistent team
  sort_all_choices_ = routing("sort_all_choices", 1024);
  const PhaseFeatures own{.ragged = features.ragged, .experts = true, .f32_products = features.f32_products};
  dispatch_rows_ = &device.kernel(phase_spec(device, "expert_phases.cl", "dispatch_rows", own));
  sum_experts_ = &device.kernel(phase_spec(device, "expert_phases.cl", "sum_experts", own));
}

std::size_t SeparateLaunches::launch(std::span<const Link> links, Launches& launches) const {
  const Link& link = links.front();
  if (const auto* multiplication = std::get_if<Multiplication>(&link)) {
    return multiply(*multiplication, links.size() > 1 ? std::get_if<PreparePhase>(&links[1]) : nullptr, launches);
  }
  if (const auto* prepare = std::get_if<PreparePhase>(&link)) {
    const auto* next = links.size() > 1 ? std::get_if<Multiplication>(&links[1]) : nullptr;
    if (next != nullptr && takes_its_norm(*next, *prepare)) {
      launch_product(*next, *prepare, launches);
      return 2;
    }
    launches.add(prepare_rows_, {prepare->record.rows}, prepare->record, prepare->at);
  } else if (const auto* route = std::get_if<RoutePhase>(&link)) {
    launches.add(*route_rows_, {route->record.rows}, route->record, route->at);
  } else if (const auto* sort = std::get_if<SortPhase>(&link)) {
    launches.add(*sort_all_choices_, {}, sort->record, sort->at);
  } else if (const auto* dispatch = std::get_if<Dispatch>(&link)) {
    launches.add(*dispatch_rows_, {dispatch->prepare.record.rows}, dispatch->prepare.record, dispatch->prepare.at,
                 dispatch->sort.record, dispatch->sort.at);
  } else {
    const auto& [terms, epilogue] = std::get<Summation>(link);
    launches.add(*sum_experts_, quads_of(*sum_experts_, terms.record.rows, epilogue), terms.record, terms.at,
                 epilogue.record, epilogue.at);
  }
  return 1;
}

void SeparateLaunches::launch_product(const Multiplication& link, const PreparePhase& norm, Launches& launches) const {
  ProductPhase product = link.staging.kernel != nullptr ? stage(link, launches) : link.product;
  const EpiloguePhase& epilogue = link.epilogue;
  product.record.in_place = link.method != Method::split;
  const bool has_epilogue = link.method == Method::tiles || spec_of(*link.kernel).defines.contains("RARE_FEATURES");
  if (link.method == Method::one_row) {
    launches.add(*link.kernel, {link.groups}, product.record, product.at, epilogue.record, epilogue.at, norm.record,
                 norm.at);
  } else if (has_epilogue) {
    launches.add(*link.kernel, {link.groups}, product.record, product.at, epilogue.record, epilogue.at);
  } else {
    launches.add(*link.kernel, {link.groups}, product.record, product.at);
  }
  if (device_.is_profiling()) launches.describe({"product " + product_name(link)});
}

std::size_t SeparateLaunches::multiply(const Multiplication& link, const PreparePhase* next, Launches& launches) const {
  const ProductPhase& product = link.product;
  const EpiloguePhase& epilogue = link.epilogue;
  launch_product(link, {}, launches);
  if (link.method != Method::split) return 1;

  const std::int64_t rows = product.record.shares.end_row - product.record.shares.first_row;
  // A work-group for each row is worth it only with rows for every unit.
  if (next != nullptr && rows >= device_.traits().units && epilogue.record.norm.begins == 0 &&
      writes_all_of(link, *next)) {
    launches.add(finish_and_prepare_rows_, {rows}, product.record, product.at, epilogue.record, epilogue.at,
                 next->record, next->at);
    return 2;
  }
  launches.add(finish_quads_, quads_of(finish_quads_, rows, epilogue), product.record, product.at, epilogue.record,
               epilogue.at);
  return 1;
}

}  // namespace windlass::gpu
