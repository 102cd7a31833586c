// windlass prepare MODEL
#include "server/commands/serve_flags.h"
#include "server/support/log.h"

namespace windlass {
namespace {

// Only a whole start knows which files and kernels a server with these flags will want.
int prepare(const ServeFlags& flags) {
  const Service service(flags.service);
  const DeviceInfo& device = service.engine->device();
  log_info("Prepared " + flags.service.model.model + " for " + device.name + " (" + device.kernels + ")");
  return 0;
}

}  // namespace

void add_prepare_command(Command& parent) {
  const auto flags = std::make_shared<ServeFlags>();
  Command command = parent.subcommand("prepare", "Download a model and build its kernels, without serving");
  add_serve_flags(command, *flags);
  command.on_run([flags] { return prepare(*flags); });
}

}  // namespace windlass
