// The OpenCL bindings, for the files of this folder alone.
#pragma once

#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <string_view>
#include <vector>

#include "gpu/runtime/device.h"

namespace windlass::gpu {

// Throws unless `status` is CL_SUCCESS. `action` completes "could not".
void check(cl_int status, std::string_view action);

// In the order of list_opencl_devices().
const std::vector<cl::Device>& find_devices();
// Throws if there is no such device.
const cl::Device& find_device(int index);
DeviceTraits traits_of(const cl::Device& device);

}  // namespace windlass::gpu
