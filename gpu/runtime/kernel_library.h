// Builds each program once, or loads it from the disk cache.
#pragma once

#include <map>

#include "gpu/runtime/opencl.h"
#include "gpu/runtime/program_cache.h"

namespace windlass::gpu {

class KernelLibrary;

class Kernel {
 public:
  Kernel(KernelLibrary& library, KernelSpec spec) : library_(library), spec_(std::move(spec)) {}

  const std::string& name() const { return spec_.name; }
  const KernelSpec& spec() const { return spec_; }
  cl::Kernel& built();

 private:
  KernelLibrary& library_;
  KernelSpec spec_;
  cl::Kernel kernel_;
};

class KernelLibrary {
 public:
  KernelLibrary(cl::Context context, cl::Device device, const DeviceTraits& traits);

  Kernel& find(const KernelSpec& spec);
  void build_all(Tier highest);
  std::vector<KernelSpec> uncached(Tier highest) const;
  cl::Program build(const KernelSpec& spec) const;
  // Shrinks the spec's group if the built kernel needs that.
  cl::Kernel create(KernelSpec& spec);

 private:
  std::vector<KernelSpec> unbuilt(Tier highest) const;
  cl::Program compile(const cl::Program& program, const KernelSpec& spec) const;
  cl::Program load(const std::string& binary, const KernelSpec& spec) const;

  cl::Context context_;
  cl::Device device_;
  int max_group_size_;
  std::string driver_identity_;
  ProgramCache cache_;
  std::map<KernelSpec, Kernel> kernels_;
  std::map<KernelSpec, cl::Program> programs_;  // by a spec with no name
};

}  // namespace windlass::gpu
