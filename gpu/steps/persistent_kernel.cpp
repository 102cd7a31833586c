#include "gpu/steps/persistent_kernel.h"

#include <algorithm>

#include "gpu/steps/link_fusion.h"
#include "gpu/steps/persistent_codings.h"

namespace windlass::gpu {
namespace {

template <class Record>
Record with_addresses(Device& device, const Phase<Record>& phase) {
  Record record = phase.record;
  std::ranges::transform(phase.at, record.at, [&](Region region) { return device.address(region); });
  return record;
}

args::Link record_of(Device& device, const Multiplication& link) {
  return {.kind = args::kMultiplyLink,
          .as = {.multiply = {with_addresses(device, link.product), with_addresses(device, link.epilogue)}}};
}

args::Link record_of(Device& device, const PreparePhase& link) {
  return {.kind = args::kPrepareLink, .as = {.prepare = with_addresses(device, link)}};
}

args::Link record_of(Device& device, const AttendPhase& link) {
  return {.kind = args::kAttendLink, .as = {.attend = with_addresses(device, link)}};
}

args::Link record_of(Device& device, const RoutePhase& link) {
  return {.kind = args::kRouteLink, .as = {.route = with_addresses(device, link)}};
}

args::Link record_of(Device& device, const SortPhase& link) {
  return {.kind = args::kSortLink, .as = {.sort = with_addresses(device, link)}};
}

args::Link record_of(Device& device, const Dispatch& link) {
  return {.kind = args::kDispatchLink,
          .as = {.dispatch = {with_addresses(device, link.prepare), with_addresses(device, link.sort)}}};
}

args::Link record_of(Device& device, const Summation& link) {
  return {.kind = args::kSumLink,
          .as = {.sum = {with_addresses(device, link.terms), with_addresses(device, link.epilogue)}}};
}

args::Link record_of(Device& device, const LoopPhase& link) {
  return {.kind = args::kLoopLink, .as = {.loop = with_addresses(device, link)}};
}

args::Link record_of(Device& device, const DeltaPhase& link) {
  return {.kind = args::kDeltaLink, .as = {.delta = with_addresses(device, link)}};
}

std::vector<args::Link> records_of(Device& device, std::span<const Link> links) {
  std::vector<args::Link> records;
  records.reserve(links.size());
  int sorted_by = 0;
  for (std::size_t i = 0; i < links.size(); ++i) {
    args::Link& record =
        records.emplace_back(std::visit([&](const auto& phases) { return record_of(device, phases); }, links[i]));
    record.keeps_rows = i + 1 < links.size() && can_keep_rows(links[i], links[i + 1], device.traits().units);
    if (record.kind == args::kSortLink) sorted_by = static_cast<int>(i) + 1 + record.keeps_rows;
    if (record.kind == args::kMultiplyLink) record.as.multiply.product.sorted_by = sorted_by;
  }
  return records;
}

// One for each barrier.
std::vector<std::string> part_names(std::span<const Link> links) {
  constexpr std::array kNames{"product",  "prepare", "attention", "route",     "sort",
                              "dispatch", "sum",     "loop",      "recurrence"};
  static_assert(kNames.size() == std::variant_size_v<Link>);
  std::vector<std::string> names;
  for (const Link& link : links) {
    names.push_back(std::string("persistent: ") + kNames[link.index()]);
    const auto* multiplication = std::get_if<Multiplication>(&link);
    if (multiplication == nullptr) continue;
    names.back() += " " + product_name(*multiplication);
    if (multiplication->product.record.in_place == 0) {
      names.push_back("persistent: finish " + product_name(*multiplication));
    }
  }
  return names;
}

// The set's member; 0, which means none, if it is empty; or -1 if it has several.
int only_one(const std::set<int>& kinds) { return kinds.empty() ? 0 : kinds.size() == 1 ? *kinds.begin() : -1; }

// The rows that a link other than a product works through.
std::int64_t rows_of(const Link& link) {
  constexpr int kChoicesWorthARow = 8;
  constexpr int kElementsWorthARow = 512;
  if (const auto* prepare = std::get_if<PreparePhase>(&link)) return prepare->record.rows;
  if (const auto* route = std::get_if<RoutePhase>(&link)) return route->record.rows;
  if (const auto* sort = std::get_if<SortPhase>(&link)) return sort->record.choices / kChoicesWorthARow;
  if (const auto* dispatch = std::get_if<Dispatch>(&link)) return dispatch->prepare.record.rows;
  if (const auto* sum = std::get_if<Summation>(&link)) return sum->terms.record.rows;
  if (const auto* loop = std::get_if<LoopPhase>(&link))
    return static_cast<std::int64_t>(loop->record.elements / kElementsWorthARow);
  return 0;
}

// What attention kernels must agree in for one build to do the work of all.
KernelSpec fixed_part(KernelSpec spec) {
  for (const char* name : {"HAS_WINDOW", "HAS_SCALES"}) spec.defines.erase(name);
  if (spec.tier != Tier::portable && spec.defines.at("HEAD") <= kLargestHeadInAWarp) return spec;
  for (const char* name : {"HEAD", "KV_HEADS", "HEAD_GROUP", "LARGEST_HEAD"}) spec.defines.erase(name);
  return spec;
}

}  // namespace

bool PersistentKernel::is_resident_on(Device& device) {
  const int units = device.traits().units;
  std::array<int, 2> words{};
  const Buffer buffer = device.allocate(sizeof words, "a probe");
  Kernel& probe = device.kernel({.file = "residency.cl",
                                 .name = "count_resident",
                                 .defines = {{"LOCAL_BYTES", kHopperLocalBytes - 512}},
                                 .tier = Tier::wgmma});
  try {
    Launches launches;
    launches.add(probe, {units}, buffer.region());
    launches.submit(device);
    device.read(buffer.region(), std::as_writable_bytes(std::span(words)));
  } catch (const BuildError&) {
    throw;
  } catch (const std::runtime_error&) {
    return false;
  }
  return words[1] == units;
}

// At worst each link is a launch, with a header and clock readings that take whole units of alignment.
std::size_t PersistentKernel::upload_bytes(std::int64_t links) { return links * (sizeof(args::Link) + 2048); }

void PersistentKernel::plan_attention(const Kernel& kernel) {
  plan_mixer();
  if (attention_.empty() || fixed_part(spec_of(kernel)) == fixed_part(spec_of(**attention_.begin())))
    attention_.insert(&kernel);
}

void PersistentKernel::plan_recurrence() {
  plan_mixer();
  has_recurrence_ = true;
}

void PersistentKernel::plan_mixer() { loops_ = loops_ >= Loops::after_a_mixer ? Loops::between_mixers : Loops::none; }

void PersistentKernel::plan_loop() {
  if (loops_ == Loops::none) loops_ = Loops::after_a_mixer;
}

// Where the kernels differ, it has the widest head and every feature, and reads the heads from each link.
std::map<std::string, std::int64_t> PersistentKernel::attention_defines() const {
  std::map<std::string, std::int64_t> defines{{"MMA_ATTENTION", 0}, {"PORTABLE_ATTENTION", 0}};
  bool heads_differ = false;
  for (const Kernel* kernel : attention_) {
    const KernelSpec& spec = spec_of(*kernel);
    defines[spec.tier == Tier::portable ? "PORTABLE_ATTENTION" : "MMA_ATTENTION"] = 1;
    for (const auto& [name, value] : spec.defines) {
      std::int64_t& known = defines.try_emplace(name, value).first->second;
      heads_differ |= known != value && !name.starts_with("HAS_");
      known = std::max(known, value);
    }
  }
  for (const char* name : {"HEAD", "KV_HEADS", "HEAD_GROUP"}) {
    if (heads_differ) defines.erase(name);
  }
  return defines;
}

void PersistentKernel::name_kernels(const PhaseFeatures& features) {
  for (auto& [form, kernel] : kernels_) {
    std::vector<BlockCoding> codings;
    for (const auto& [other, unused] : kernels_) {
      if (other.token_tile == form.token_tile && other.type == form.type) codings.push_back(other.coding);
    }
    KernelSpec spec{
        .file = "persistent.cl", .name = "run_chain", .group_size = 384, .tier = Tier::wgmma, .max_registers = 168};
    spec.defines = attention_defines();
    spec.defines.merge(features.defines());
    spec.defines.merge(coding_defines(codings, form.coding, form.token_tile));
    spec.defines.insert({{"TYPE", code_of(form.type)},
                         {"WGMMA_WIDTH", form.token_tile},
                         {"BEGINS_NORMS", 1},
                         {"DELTA", has_recurrence_},
                         {"LOOPS", loops_ == Loops::between_mixers},
                         {"ONLY_ACTIVATION", only_one(features.activations)},
                         {"ONLY_ROPE", only_one(features.ropes)},
                         {"LOCAL_BYTES", kHopperLocalBytes}});
    kernel = &device_.kernel(spec);
  }
}

bool PersistentKernel::can_run(const Link& link) const {
  if (const auto* product = std::get_if<Multiplication>(&link)) return product->method == Method::persistent;
  if (std::holds_alternative<LoopPhase>(link) && loops_ != Loops::between_mixers) return false;
  // A work-group takes one row at a time, so with more than this a launch of its own is faster.
  return rows_of(link) <= 4L * device_.traits().units;
}

std::size_t PersistentKernel::launch(Recorder& recorder, Launches& launches, std::span<const Link> links) {
  std::optional<PersistentForm> form;
  const auto joins = [&](const Link& link) {
    const auto* multiplication = std::get_if<Multiplication>(&link);
    if (!can_run(link)) return false;
    if (multiplication == nullptr) return true;
    if (!form) form = multiplication->form;
    return kernels_.at(multiplication->form) == kernels_.at(*form);
  };
  std::size_t count = 0;
  while (count < links.size() && joins(links[count])) ++count;
  if (!form) return 0;
  launch_all(recorder, launches, *form, links.first(count));
  return count;
}

void PersistentKernel::launch_all(Recorder& recorder, Launches& launches, PersistentForm form,
                                  std::span<const Link> links) {
  // One upload: the counters, which must start at zero, then room for clock readings, then the links.
  constexpr std::int64_t kLine = 128;
  const std::size_t counter_bytes = round_up((args::kFirstGroupSignal + device_.traits().units) * 4, kLine);
  const bool is_timed = device_.is_profiling();
  const std::size_t clock_bytes = is_timed ? round_up((2 * std::ssize(links) + 1) * 8, kLine) : 0;
  std::vector<std::byte> block(counter_bytes + clock_bytes);
  const std::vector<args::Link> records = records_of(device_, links);
  const Bytes bytes = std::as_bytes(std::span(records));
  block.insert(block.end(), bytes.begin(), bytes.end());
  const Region counter = recorder.upload_writable(std::move(block));
  const Region clock = counter + counter_bytes;
  launches.add(*kernels_.at(form), {device_.traits().units}, clock + clock_bytes, static_cast<int>(links.size()),
               counter, clock, int{is_timed});
  if (is_timed) launches.describe(part_names(links), clock);
}

}  // namespace windlass::gpu
