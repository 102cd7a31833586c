// What one link can do for the next, found by comparing the regions that they write and read.
#pragma once

#include <vector>

#include "gpu/steps/phases.h"

namespace windlass::gpu {

// Whether the multiplication's one output is all that `prepare` normalises.
bool writes_all_of(const Multiplication& multiplication, const PreparePhase& prepare);

// Whether the product's own launch can do the work of the Prepare before it.
bool takes_its_norm(const Multiplication& multiplication, const PreparePhase& prepare);

// Removes each Prepare that its neighbours can do as a DeferredNorm (kernels/arguments.h).
void defer_norms(std::vector<Link>& links, Region squares);

// Link::keeps_rows in kernels/arguments.h, for a persistent kernel of `groups` work-groups.
bool can_keep_rows(const Link& link, const Link& next, int groups);

}  // namespace windlass::gpu
