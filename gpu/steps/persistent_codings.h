// Which codings share a build of the persistent kernel, and the size of its ring's stages.
#pragma once

#include <map>
#include <span>
#include <string>

#include "gpu/layout/block_coding.h"

namespace windlass::gpu {

// The macros of the build that multiplies `own`, in a program that has all of `codings`: ascending, floats included.
std::map<std::string, std::int64_t> coding_defines(std::span<const BlockCoding> codings, const BlockCoding& own,
                                                   int token_tile);

}  // namespace windlass::gpu
