// The flags that `serve`, `bench step` and `graph` share: which model, on which device, run how.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "model_runner/model.h"
#include "scheduler/engine.h"
#include "server/flags/command_line.h"
#include "server/hub/hub.h"

namespace windlass {

struct DeviceOptions {
  std::string device = "auto";  // auto, cpu, gpu[:N] or opencl[:N]
  std::string gpu_tier = "auto";
  int threads = 0;
  bool build_ahead = true;  // GPU kernels; otherwise each is built at its first launch
  bool checks_kernels = false;
  bool batch_invariant = false;
};

struct ModelFlags {
  std::string model;  // a folder, a GGUF file or a Hugging Face name
  HubQuery hub;
  ModelOptions loading;
  DeviceOptions device;
  EngineOptions engine;
};

void add_device_flags(Command& command, DeviceOptions& device);
// Adds MODEL and the shared flags.
void add_model_flags(Command& command, ModelFlags& flags);

// The model's folder or file, downloaded first if it is a hub name. No weights are fetched if they are dummy, or if
// the configs show that the model cannot run.
std::filesystem::path resolve_model(const ModelFlags& flags);

struct AvailableDevice {
  std::string option;  // its --device
  std::string name;
  std::size_t memory_bytes = 0;
  std::vector<std::string> kernels;  // its tiers, fastest first, or its instruction set

  bool answers_to(const std::string& device) const { return option == device || option == device + ":0"; }
};

std::vector<AvailableDevice> available_devices();

// The one factory that names the back ends. Throws if the device is missing.
std::unique_ptr<Backend> make_backend(const DeviceOptions& options);

// Calls `start` with that back end. If `auto` chose a GPU and that proves unfit, it calls it again with the CPU's.
void start_on_device(const DeviceOptions& options, const std::function<void(std::unique_ptr<Backend>)>& start,
                     const std::function<void(const std::string&)>& warn);

// If the GPU back end started this process to build kernels, it does so and returns the exit code.
std::optional<int> run_as_kernel_helper(int argc, const char* const* argv);

}  // namespace windlass
