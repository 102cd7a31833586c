// Finds the devices, and what each can do.
#include <dlfcn.h>

#include <algorithm>

#include "gpu/runtime/opencl.h"

namespace windlass::gpu {
namespace {

// NVIDIA's containers mount the driver without registering it. The loader passes each call to the driver that made the
// handle, so a platform taken straight from the library works like any other.
cl_platform_id nvidia_platform() {
  void* library = dlopen("libnvidia-opencl.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  const auto find = reinterpret_cast<void* (*)(const char*)>(dlsym(library, "clGetExtensionFunctionAddress"));
  if (find == nullptr) return nullptr;
  const auto list = reinterpret_cast<decltype(&clGetPlatformIDs)>(find("clIcdGetPlatformIDsKHR"));
  cl_platform_id platform = nullptr;
  return list != nullptr && list(1, &platform, nullptr) == CL_SUCCESS ? platform : nullptr;
}

bool is_gpu(const cl::Device& device) { return (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_GPU) != 0; }

// Discrete GPUs, then integrated ones, then the rest.
int rank_of(const cl::Device& device) {
  if (!is_gpu(device)) return 2;
  return device.getInfo<CL_DEVICE_HOST_UNIFIED_MEMORY>() != 0 ? 1 : 0;
}

std::vector<cl::Device> search() {
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  cl_platform_id nvidia = nvidia_platform();
  const auto is_nvidia = [&](const cl::Platform& platform) { return platform() == nvidia; };
  if (nvidia != nullptr && std::ranges::none_of(platforms, is_nvidia)) platforms.emplace_back(nvidia);

  std::vector<cl::Device> devices;
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> found;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &found);
    devices.insert(devices.end(), found.begin(), found.end());
  }
  std::ranges::stable_sort(devices, {}, rank_of);
  return devices;
}

Tier best_tier(const cl::Device& device) {
  if (device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_nv_device_attribute_query") == std::string::npos) {
    return Tier::portable;
  }
  const cl_uint generation = device.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>();
  if (generation == 9) return Tier::wgmma;  // later generations dropped the instruction
  return generation >= 8 ? Tier::mma : Tier::portable;
}

}  // namespace

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  throw std::runtime_error("OpenCL could not " + std::string(action) + " (error " + std::to_string(status) + ")");
}

const std::vector<cl::Device>& find_devices() {
  // Never destroyed: drivers may have shut down by the time static objects are.
  static const auto* const devices = new std::vector<cl::Device>(search());
  return *devices;
}

const cl::Device& find_device(int index) {
  const std::vector<cl::Device>& devices = find_devices();
  if (devices.empty()) throw std::runtime_error("no OpenCL device was found: install your GPU's OpenCL driver");
  if (index < 0 || index >= std::ssize(devices)) {
    throw std::runtime_error("there is no OpenCL device " + std::to_string(index) + ": the last is " +
                             std::to_string(devices.size() - 1));
  }
  return devices[index];
}

DeviceTraits traits_of(const cl::Device& device) {
  return {.name = device.getInfo<CL_DEVICE_NAME>(),
          .driver_version = device.getInfo<CL_DRIVER_VERSION>(),
          .is_gpu = is_gpu(device),
          .shares_host_memory = device.getInfo<CL_DEVICE_HOST_UNIFIED_MEMORY>() != 0,
          .units = static_cast<int>(device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>()),
          .max_group_size = static_cast<int>(device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>()),
          .local_bytes = device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>(),
          .memory_bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(),
          .max_buffer_bytes = device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>(),
          .best_tier = best_tier(device)};
}

}  // namespace windlass::gpu
