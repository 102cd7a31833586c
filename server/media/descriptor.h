// A file descriptor, closed with its owner.
#pragma once

#include <unistd.h>

namespace windlass {

struct Descriptor {
  int number = -1;

  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

}  // namespace windlass
