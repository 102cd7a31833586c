#include "gpu/runtime/device.h"

#include "gpu/runtime/driver.h"
#include "gpu/runtime/launches.h"

namespace windlass::gpu {
namespace {

// Kernels read whole vectors, so every buffer is a whole number of these.
constexpr std::int64_t kGranule = 256;

cl::Context make_context(const cl::Device& device) {
  cl_int status = CL_SUCCESS;
  cl::Context context(device, nullptr, nullptr, nullptr, &status);
  check(status, "open the device");
  return context;
}

std::string mebibytes(std::size_t bytes) { return std::to_string(ceil_div(bytes, 1 << 20)) + " MiB"; }

}  // namespace

std::size_t Buffer::size() const { return allocation_ ? allocation_->bytes : 0; }

Driver::Driver(int index)
    : device(find_device(index)),
      traits(traits_of(device)),
      context(make_context(device)),
      queue(make_queue()),
      kernels(context, device, traits) {}

cl::CommandQueue Driver::make_queue(cl_command_queue_properties properties) const {
  cl_int status = CL_SUCCESS;
  cl::CommandQueue made(context, device, properties, &status);
  check(status, "create a queue");
  return made;
}

Device::Device(int index, BatchPolicy policy)
    : driver_(std::make_unique<Driver>(index)), policy_(policy), tier_(driver_->traits.best_tier) {}

Device::~Device() { driver_->queue.finish(); }

const DeviceTraits& Device::traits() const { return driver_->traits; }

void Device::pose_as_gpu() {
  driver_->traits.is_gpu = driver_->traits.imitates_tensor_cores = true;
  driver_->traits.local_bytes = std::min<std::size_t>(traits().local_bytes, 48 << 10);
}

void Device::share_host_memory(std::size_t host_bytes) {
  if (traits().shares_host_memory) driver_->traits.memory_bytes = std::min(traits().memory_bytes, host_bytes);
}

std::size_t Device::allocated_bytes() const { return driver_->allocated_bytes; }

Buffer Device::allocate(std::size_t bytes, const std::string& purpose) {
  const auto size = static_cast<std::size_t>(round_up(std::max<std::int64_t>(bytes, 1), kGranule));
  const auto refusal = [&](const std::string& reason) {
    return DeviceUnfit("no room for " + purpose + " (" + mebibytes(size) + ") on " + traits().name + ": " +
                              reason);
  };
  const auto usage = [&] {
    return mebibytes(allocated_bytes()) + " of its " + mebibytes(traits().memory_bytes) + " are already allocated";
  };
  if (size > traits().max_buffer_bytes) throw refusal("one buffer may hold " + mebibytes(traits().max_buffer_bytes));
  if (allocated_bytes() + size > traits().memory_bytes) throw refusal(usage());

  // Drivers allocate at first use, so filling it now is what shows that it fits.
  cl_int status = CL_SUCCESS;
  const cl::Buffer buffer(driver_->context, CL_MEM_READ_WRITE, size, nullptr, &status);
  if (status == CL_SUCCESS) status = driver_->queue.enqueueFillBuffer(buffer, cl_uint{0}, 0, size);
  if (status == CL_SUCCESS) status = driver_->queue.finish();
  if (status != CL_SUCCESS) {
    throw refusal(usage() + ", and other programs may hold the rest (OpenCL error " + std::to_string(status) + ")");
  }

  driver_->allocated_bytes += size;
  // Launches may reach a buffer by its address alone, so the driver cannot know when it is safe to free.
  const auto release = [driver = driver_.get()](const Allocation* allocation) {
    driver->queue.finish();
    driver->allocated_bytes -= allocation->bytes;
    delete allocation;
  };
  return Buffer({new Allocation{buffer, size}, release});
}

void Device::write(Region to, Bytes bytes) {
  if (bytes.empty()) return;
  check(driver_->queue.enqueueWriteBuffer(to.allocation->buffer, CL_TRUE, to.offset, bytes.size(), bytes.data()),
        "write to the device");
}

void Device::read(Region from, std::span<std::byte> to) {
  if (to.empty()) return;
  check(driver_->queue.enqueueReadBuffer(from.allocation->buffer, CL_TRUE, from.offset, to.size(), to.data()),
        "read from the device");
}

void Device::finish() { check(driver_->queue.finish(), "finish its work"); }

std::uint64_t Device::address(Region region) {
  if (!region) return 0;
  std::uint64_t& base = region.allocation->address;
  if (base == 0) {
    if (!address_cell_) address_cell_ = allocate(sizeof base, "an address");
    Launches launches;
    launches.add(kernel({.file = "probes.cl", .name = "report_address"}), {}, Region{region.allocation},
                 address_cell_.region());
    launches.submit(*this);
    read(address_cell_.region(), std::as_writable_bytes(std::span(&base, 1)));
  }
  return base + region.offset;
}

Kernel& Device::kernel(const KernelSpec& spec) {
  if (policy_.contracts_arithmetic()) return driver_->kernels.find(spec);
  KernelSpec invariant = spec;
  invariant.defines["BATCH_INVARIANT"] = 1;
  return driver_->kernels.find(invariant);
}

void Device::build_kernels() { driver_->kernels.build_all(tier_); }

std::vector<KernelSpec> Device::uncached_programs() const { return driver_->kernels.uncached(tier_); }

void Device::cache_program(const KernelSpec& spec) const { driver_->kernels.build(spec); }

}  // namespace windlass::gpu
