#include "gpu/opencl_backend.h"
#include "gpu/runtime/opencl.h"

namespace windlass {

std::vector<OpenClDevice> list_opencl_devices() {
  std::vector<OpenClDevice> devices;
  for (const cl::Device& device : gpu::find_devices()) {
    const gpu::DeviceTraits traits = gpu::traits_of(device);
    const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
    devices.push_back({traits.name, platform.getInfo<CL_PLATFORM_NAME>(), traits.is_gpu, traits.memory_bytes});
  }
  return devices;
}

std::vector<std::string> opencl_tiers(int device) {
  const int best = static_cast<int>(gpu::traits_of(gpu::find_device(device)).best_tier);
  std::vector<std::string> names;
  for (int tier = best; tier >= 0; --tier) names.emplace_back(gpu::tier_name(static_cast<gpu::Tier>(tier)));
  return names;
}

}  // namespace windlass
