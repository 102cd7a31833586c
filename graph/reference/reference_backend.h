// The plain, slow back end that decides what every op computes.
#pragma once

#include <memory>

#include "graph/backend.h"

namespace windlass {

std::unique_ptr<Backend> make_reference_backend(int page_size = 16);

}  // namespace windlass
