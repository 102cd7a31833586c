#include "gpu/steps/persistent_kernel.h"

#include <algorithm>

namespace windlass::gpu {
namespace {

// Stages of weights that a unit asks for at once, tuned on an H100. stream_weights says why there are two.
constexpr int early_in_flight(const PersistentForm& form) { return form.token_tile <= 8 ? 2 : 1; }
constexpr int kMostInFlight = 4;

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

// One for each barrier.
std::vector<std::string> part_names(std::span<const Link> links) {
  std::vector<std::string> names;
  for (const Link& link : links) {
    const auto* multiplication = std::get_if<Multiplication>(&link);
    if (multiplication == nullptr) {
      names.emplace_back(std::holds_alternative<AttendPhase>(link) ? "persistent: attention" : "persistent: prepare");
      continue;
    }
    const args::Shares& shares = multiplication->product.record.shares;
    const std::string name = product_name(multiplication->epilogue.record, shares.depth);
    names.push_back("persistent: product " + name);
    if (shares.share < shares.depth) names.push_back("persistent: finish " + name);
  }
  return names;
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
  } catch (const std::runtime_error&) {
    return false;
  }
  return words[1] == units;
}

// At worst each link is a launch, with a header and clock readings that take whole units of alignment.
std::size_t PersistentKernel::upload_bytes(std::int64_t links) { return links * (sizeof(args::Link) + 2048); }

void PersistentKernel::plan_attention(const Kernel& kernel) {
  if (attention_ == nullptr && spec_of(kernel).tier != Tier::portable) attention_ = &kernel;
}

void PersistentKernel::name_kernels(bool may_be_ragged) {
  for (auto& [form, kernel] : kernels_) {
    KernelSpec spec{
        .file = "persistent.cl", .name = "run_chain", .group_size = 384, .tier = Tier::wgmma, .max_registers = 168};
    if (attention_ != nullptr) spec.defines = spec_of(*attention_).defines;
    spec.defines.insert({{"TYPE", code_of(form.type)},
                         {"WGMMA_WIDTH", form.token_tile},
                         {"CODE_BITS", form.code_bits},
                         {"LOCAL_BYTES", kHopperLocalBytes},
                         {"MAY_BE_RAGGED", may_be_ragged}});
    kernel = &device_.kernel(spec);
  }
}

void PersistentKernel::launch(Recorder& recorder, Launches& launches, PersistentForm form,
                              std::span<const Link> links) {
  // One upload: the counters, which must start at zero, then room for clock readings, then the links.
  constexpr std::int64_t kLine = 128;
  const std::size_t counter_bytes = round_up((args::kFirstGroupSignal + device_.traits().units) * 4, kLine);
  const bool is_timed = device_.is_profiling();
  const std::size_t clock_bytes = is_timed ? round_up((2 * std::ssize(links) + 1) * 8, kLine) : 0;
  std::vector<std::byte> block(counter_bytes + clock_bytes);
  for (const Link& link : links) {
    const args::Link record = std::visit([&](const auto& phases) { return record_of(device_, phases); }, link);
    const Bytes bytes = std::as_bytes(std::span(&record, 1));
    block.insert(block.end(), bytes.begin(), bytes.end());
  }
  const Region counter = recorder.upload_writable(std::move(block));
  const Region clock = counter + counter_bytes;
  launches.add(*kernels_.at(form), {device_.traits().units}, clock + clock_bytes, static_cast<int>(links.size()),
               counter, clock, int{is_timed}, early_in_flight(form), kMostInFlight);
  if (is_timed) launches.describe(part_names(links), clock);
}

}  // namespace windlass::gpu
