#include "gpu/program/run_recorder.h"

#include <algorithm>

namespace windlass::gpu {

RunRecorder::RunRecorder(Resources& resources, ProgramPlan& plan, const Run& run)
    : resources_(resources), plan_(plan), run_(run) {
  plan.chain().clear();  // of a run that failed midway
}

Bytes RunRecorder::host_bytes(const Value& value) const {
  const Node* input = plan_.input_behind(value);
  if (input == nullptr) return {};
  return find_input(run_.inputs, input->as<op::Input>()->name, input->outputs.front().bytes(run_.extents));
}

Region RunRecorder::region(const Value& value) {
  if (!value) return {};
  const Node* input = plan_.input_behind(value);
  if (input == nullptr) return plan_.fixed_region(value);
  Region& region = inputs_[input];
  if (!region) region = append(host_bytes(value));
  return region;
}

Region RunRecorder::upload(Bytes bytes) {
  const std::string_view contents(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (const auto sent = copies_.find(contents); sent != copies_.end()) return sent->second;
  auto& [copy, region] = *copies_.emplace(contents, Region{}).first;
  return region = append(std::as_bytes(std::span(copy)));
}

Region RunRecorder::append(Bytes bytes) {
  const Region region = plan_.uploads().region() + uploaded_bytes_;
  uploaded_bytes_ += round_up(std::ssize(bytes), ProgramPlan::kAlignment);
  if (uploaded_bytes_ > plan_.uploads().size()) {
    throw GraphError("a run of " + plan_.graph().name() + " uploads more than was planned");
  }
  pieces_.push_back({bytes, region});
  return region;
}

Launches& RunRecorder::launches() {
  chain().flush(*this, launches_);
  return launches_;
}

void RunRecorder::submit(HostBuffer& staging) {
  Launches& all = launches();
  std::byte* block = staging.acquire(uploaded_bytes_);
  for (const auto& [bytes, region] : pieces_) std::ranges::copy(bytes, block + region.offset);
  staging.send(uploaded_bytes_, plan_.uploads().region());
  all.submit(device());
}

}  // namespace windlass::gpu
