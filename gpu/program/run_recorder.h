// Records one run of a program: its launches, and the one block of host data that they read.
#pragma once

#include <map>

#include "gpu/program/program_plan.h"
#include "gpu/runtime/host_buffer.h"

namespace windlass::gpu {

class RunRecorder final : public Recorder {
 public:
  RunRecorder(Resources& resources, ProgramPlan& plan, const Run& run);

  Device& device() override { return resources_.device; }
  const Extents& extents() const override { return run_.extents; }
  const KvCache& cache() const override { return resources_.cache; }
  Region region(const Value& value) override;
  Bytes host_bytes(const Value& value) const override;
  Region upload(Bytes bytes) override;
  Region upload_writable(std::vector<std::byte> bytes) override {
    return append(writable_.emplace_back(std::move(bytes)));
  }
  Region scratch() const override { return plan_.scratch(); }
  Region counters() const override { return resources_.counters.region(); }
  KnownTiles& attention_tiles() override { return attention_tiles_; }
  Chain& chain() override { return plan_.chain(); }
  Launches& launches() override;

  // Sends the host data by way of `staging`, then the launches.
  void submit(HostBuffer& staging);

 private:
  struct Piece {
    Bytes bytes;
    Region region;
  };

  Region append(Bytes bytes);

  Resources& resources_;
  ProgramPlan& plan_;
  const Run& run_;
  Launches launches_;
  std::vector<Piece> pieces_;
  std::size_t uploaded_bytes_ = 0;
  std::map<const Node*, Region> inputs_;  // only those that this run's stages read
  std::map<std::string, Region, std::less<>> copies_;
  std::vector<std::vector<std::byte>> writable_;
  KnownTiles attention_tiles_;
};

}  // namespace windlass::gpu
