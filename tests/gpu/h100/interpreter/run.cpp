// Warps take turns, each until it waits. One whose lanes diverge runs those at the earliest instruction, which brings
// them together again.
#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

Mask guarded(const Instruction& instruction, const Warp& warp, Mask lanes) {
  if (instruction.guard < 0) return lanes;
  Mask set = 0;
  for (int lane = 0; lane < 32; ++lane) set |= static_cast<Mask>(warp.registers[instruction.guard][lane] & 1) << lane;
  return lanes & (instruction.is_negated ? ~set : set);
}

void add_path(Warp& warp, Path path) {
  if (path.lanes == 0) return;
  const auto next = std::ranges::lower_bound(warp.paths, path.at, {}, &Path::at);
  if (next != warp.paths.end() && next->at == path.at) {
    next->lanes |= path.lanes;
  } else {
    warp.paths.insert(next, path);
  }
}

Path take_path(const Kernel& kernel, Warp& warp) {
  const auto ready = std::ranges::find_if(
      warp.paths, [&](Path path) { return warp.paths.size() == 1 || !kernel.code[path.at].needs_whole_warp; });
  if (ready == warp.paths.end()) {
    throw std::runtime_error("a warp's lanes have parted at `" + kernel.code[warp.paths.front().at].text + "`");
  }
  const Path path = *ready;
  warp.paths.erase(ready);
  return path;
}

void branch(const Instruction& instruction, Warp& warp, Mask lanes) {
  if (instruction.selector < 0) return add_path(warp, {instruction.targets.front(), lanes});
  for_lanes(lanes, [&](int lane) {
    const auto choice = from_bits<std::uint32_t>(warp.registers[instruction.selector][lane]);
    add_path(warp, {instruction.targets.at(choice), Mask{1} << lane});
  });
}

void take_turn(const Kernel& kernel, Warp& warp) {
  if (warp.barrier >= 0 && warp.group->barriers.at(warp.barrier).rounds == warp.round) return;
  warp.barrier = -1;
  for (warp.yields = false; !warp.yields && !warp.paths.empty();) {
    Path path = take_path(kernel, warp);
    do {
      const Instruction& instruction = kernel.code[path.at++];
      const Mask lanes = guarded(instruction, warp, path.lanes);
      if (lanes == 0) continue;
      if (!instruction.action) {
        if (!instruction.ends) branch(instruction, warp, lanes);
        path.lanes &= ~lanes;
        break;
      }
      try {
        instruction.action(warp, lanes);
      } catch (const std::exception& error) {
        throw std::runtime_error(std::string(error.what()) + " at `" + instruction.text + "`");
      }
    } while (warp.paths.empty() && !warp.yields);
    add_path(warp, path);
  }
  if (!warp.paths.empty()) return;
  ++warp.group->grid->writes;
  // Those that have left no longer count for the work-group's barrier.
  NamedBarrier& all = warp.group->barriers.front();
  if (--warp.group->live_warps == all.warps) all = {0, all.rounds + 1};
}

// A place for one work-group after another.
class Unit {
 public:
  Unit(Grid& grid, const Launch& launch) : launch_(launch), warps_((launch.group_size + 31) / 32) {
    group_.grid = &grid;
    for (int index = 0; Warp& warp : warps_) {
      warp.group = &group_;
      warp.index = index++;
      warp.registers.resize(grid.kernel.registers);
      warp.local.resize(32 * grid.kernel.local_bytes);
      for (const auto& [place, value] : grid.kernel.constants) warp.registers[place].fill(value);
      for (int lane = 0; lane < 32; ++lane) warp.registers[kThread][lane] = 32 * warp.index + lane;
      for (int axis = 0; axis < 3; ++axis) warp.registers[kGroups + axis].fill(launch.groups[axis]);
      warp.registers[kGroupSize].fill(launch.group_size);
    }
  }

  bool is_free() const { return group_.live_warps == 0; }

  void start(std::uint32_t number) {
    group_ = {.grid = group_.grid, .live_warps = static_cast<std::uint32_t>(warps_.size())};
    group_.shared.assign(group_.grid->kernel.shared_bytes, '\xff');
    for (int axis = 0; axis < 3; number /= launch_.groups[axis++]) {
      for (Warp& warp : warps_) warp.registers[kGroup + axis].fill(number % launch_.groups[axis]);
    }
    for (Warp& warp : warps_) {
      warp.paths = {{0, ~Mask{0} >> (32 - std::min(32U, launch_.group_size - 32 * warp.index))}};
      warp.copies = {{}};
      warp.barrier = -1;
    }
  }

  void take_turns() {
    for (Warp& warp : warps_) {
      if (!warp.paths.empty()) take_turn(group_.grid->kernel, warp);
    }
  }

 private:
  const Launch& launch_;
  Group group_;
  std::vector<Warp> warps_;
};

}  // namespace

void run(const Kernel& kernel, const Launch& launch, const Allocations& allocations) {
  constexpr int kMostIdleRounds = 5000;
  Grid grid{kernel, allocations, std::string(kernel.parameter_bytes, 0)};
  if (launch.arguments.size() != kernel.parameters.size()) throw std::runtime_error("a wrong number of arguments");
  for (std::size_t i = 0; i < launch.arguments.size(); ++i)
    grid.parameters.replace(kernel.parameters[i], launch.arguments[i].size(), launch.arguments[i]);
  const std::uint32_t groups = launch.groups[0] * launch.groups[1] * launch.groups[2];
  std::deque<Unit> units;
  while (units.size() < std::min(groups, launch.resident_groups)) units.emplace_back(grid, launch);
  int idle_rounds = 0;
  for (std::uint32_t started = 0; started < groups || !std::ranges::all_of(units, &Unit::is_free);) {
    const std::uint64_t writes = grid.writes;
    for (Unit& unit : units) {
      if (unit.is_free() && started < groups) unit.start(started++);
      unit.take_turns();
    }
    idle_rounds = grid.writes == writes ? idle_rounds + 1 : 0;
    if (idle_rounds > kMostIdleRounds) throw std::runtime_error("a deadlock");
  }
}

}  // namespace ptx
