// The plain, slow back end that decides what every op computes.
#pragma once

#include <memory>

#include "graph/backend.h"

namespace windlass {

// The options are those of DeviceInfo, for a reference that is compared with such a device.
std::unique_ptr<Backend> make_reference_backend(int page_size = 16, bool rounds_codes = false);

}  // namespace windlass
