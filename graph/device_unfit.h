// A device cannot run a model that another might: it is too small, or its kernels are at fault.
#pragma once

#include <stdexcept>

namespace windlass {

class DeviceUnfit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace windlass
