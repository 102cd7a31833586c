#include "gpu/start/kernel_jobs.h"

#include <sstream>

namespace windlass::gpu {
namespace {

template <class T>
void put(std::ostream& to, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  to.write(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T take(std::istream& from) {
  T value{};
  from.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

}  // namespace

std::string encode(const KernelJob& job) {
  std::ostringstream to;
  const auto* spec = std::get_if<KernelSpec>(&job.work);
  put(to, job.setting);
  put(to, spec != nullptr);
  if (spec == nullptr) {
    put(to, std::get<SpotCheck>(job.work));
  } else {
    put(to, spec->tier);
    to << spec->file << ' ' << spec->group_size << ' ' << spec->max_registers;
    for (const auto& [name, value] : spec->defines) to << ' ' << name << ' ' << value;
  }
  return std::move(to).str();
}

KernelJob decode_job(const std::string& message) {
  std::istringstream from(message);
  const auto setting = take<KernelJob::Setting>(from);
  if (!take<bool>(from)) return {setting, take<SpotCheck>(from)};
  KernelSpec spec{.tier = take<Tier>(from)};
  from >> spec.file >> spec.group_size >> spec.max_registers;
  for (std::string name; from >> name;) from >> spec.defines[name];
  return {setting, std::move(spec)};
}

}  // namespace windlass::gpu
