// All of `serve`'s flags. `graph` takes them too, so that one command line suits both.
#pragma once

#include "server/api/router.h"
#include "server/api/service.h"

namespace windlass {

struct ServeFlags {
  ServiceFlags service;
  std::string host = "127.0.0.1";
  int port = 8000;
  AccessFlags access;
  HttpLimits limits;
  int drain_seconds = 40;
  std::vector<std::string> without_effect;  // vLLM's flags that were given, and change nothing
};

void add_serve_flags(Command& command, ServeFlags& flags);

}  // namespace windlass
