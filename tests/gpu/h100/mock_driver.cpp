// An OpenCL driver that presents itself as an H100. The back end plans against it as against the card, and it
// records what is built and launched. By default it runs nothing. scripts/h100/mock_card.py is its other half.
//
// MOCK_H100_LOG names a file that gets a line for each event: "build STEM in PID", "launch KERNEL" or "read".
// MOCK_H100_PROGRAMS names a folder. STEM.cl there is a program's source, and STEM.ptx the PTX that would run.
// MOCK_H100_COMPILER, if set, is a command. Given STEM.cl, it writes STEM.compiled unless it has no use for it.
// MOCK_H100_COMPUTES, if set, gives it memory, and has interpreter/ run each launch.
// MOCK_H100_MEBIBYTES, MOCK_H100_UNITS and MOCK_H100_RESIDENT_GROUPS, if set, make it a lesser card.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tests/gpu/h100/interpreter/interpreter.h"

namespace {

const cl_icd_dispatch* dispatch_table();

// The loader expects each handle to begin with the table.
struct Object {
  const cl_icd_dispatch* dispatch = dispatch_table();
  std::atomic<int> references = 1;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): OpenCL's headers name these.
struct _cl_platform_id : Object {};
struct _cl_device_id : Object {};
struct _cl_context : Object {};
struct _cl_command_queue : Object {};
struct _cl_event : Object {};

// Unless it computes, device memory reads as zeros, but for a probe's answer at its start.
struct _cl_mem : Object {
  ~_cl_mem();

  std::vector<std::byte> held;
  std::uint64_t address = 0;
  std::uint64_t answer = 0;
};

struct _cl_program : Object {
  std::string source;
  std::string ptx;
  std::string log;
};

struct _cl_kernel : Object {
  std::string name;
  std::vector<std::string> arguments;
  std::shared_ptr<const ptx::Kernel> loaded;
};
// NOLINTEND(bugprone-reserved-identifier)

namespace {

constexpr std::string_view kStemComment = "// ";  // opens a binary, so that it can be traced to its source

_cl_platform_id platform;
_cl_device_id device;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

cl_ulong number(const char* name, cl_ulong usual) { return setting(name).empty() ? usual : std::stoul(setting(name)); }
cl_uint units() { return number("MOCK_H100_UNITS", 132); }
cl_ulong memory_bytes() { return number("MOCK_H100_MEBIBYTES", 81'000) << 20; }

bool computes() { return !setting("MOCK_H100_COMPUTES").empty(); }

std::mutex device_mutex;
ptx::Allocations allocations;
std::map<std::uint64_t, cl_mem> buffers;  // by address

std::byte* memory_of(cl_mem buffer, std::size_t offset) { return std::bit_cast<std::byte*>(buffer->address + offset); }

// What goes wrong is printed, since OpenCL has only a number for it.
cl_int status_of(const std::string& kernel, const std::function<void()>& work) {
  const std::scoped_lock lock(device_mutex);
  try {
    work();
    return CL_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << kernel << ": " << error.what() << '\n';
    return CL_OUT_OF_RESOURCES;
  }
}

void record(const std::string& event) {
  static std::mutex mutex;
  static std::ofstream log(setting("MOCK_H100_LOG"), std::ios::app);
  const std::scoped_lock lock(mutex);
  log << event << '\n' << std::flush;
}

std::filesystem::path program_file(const std::string& stem, const char* extension) {
  return std::filesystem::path(setting("MOCK_H100_PROGRAMS")) / (stem + extension);
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

template <class T>
T* created(T* object, cl_int* status) {
  if (status != nullptr) *status = CL_SUCCESS;
  return object;
}

template <class T>
cl_int retain(T* object) {
  ++object->references;
  return CL_SUCCESS;
}

template <class T>
cl_int release(T* object) {
  if (--object->references == 0) delete object;
  return CL_SUCCESS;
}

cl_int completed(cl_event* event) {
  if (event != nullptr) *event = new _cl_event;
  return CL_SUCCESS;
}

// Where the answer to a clGet*Info call goes.
struct Reply {
  void* to;
  std::size_t* size;

  cl_int bytes(const void* from, std::size_t count) const {
    if (to != nullptr) std::memcpy(to, from, count);
    if (size != nullptr) *size = count;
    return CL_SUCCESS;
  }
  cl_int text(const std::string& value) const { return bytes(value.c_str(), value.size() + 1); }
  template <class T>
  cl_int value(T value) const {
    return bytes(static_cast<const void*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a handle
  }
};

template <class Handle>
cl_int list_one(Handle handle, Handle* handles, cl_uint* count) {
  if (handles != nullptr) *handles = handle;
  if (count != nullptr) *count = 1;
  return CL_SUCCESS;
}

cl_int list_platforms(cl_uint /*room*/, cl_platform_id* platforms, cl_uint* count) {
  return list_one(&platform, platforms, count);
}

cl_int describe_device(cl_device_info what, Reply reply) {
  switch (what) {
    case CL_DEVICE_NAME: return reply.text("Mock H100");
    case CL_DRIVER_VERSION: return reply.text("1");
    case CL_DEVICE_EXTENSIONS: return reply.text("cl_nv_device_attribute_query");
    case CL_DEVICE_PLATFORM: return reply.value(&platform);
    case CL_DEVICE_TYPE: return reply.value<cl_device_type>(CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_VENDOR_ID: return reply.value<cl_uint>(0x10de);
    case CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV: return reply.value<cl_uint>(9);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: return reply.value<cl_bool>(CL_FALSE);
    case CL_DEVICE_MAX_COMPUTE_UNITS: return reply.value(units());
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: return reply.value<std::size_t>(1024);
    case CL_DEVICE_LOCAL_MEM_SIZE: return reply.value<cl_ulong>(48 << 10);
    case CL_DEVICE_GLOBAL_MEM_SIZE: return reply.value(memory_bytes());
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return reply.value(memory_bytes() / 4);
    default: return CL_INVALID_VALUE;
  }
}

cl_int build_from_source(_cl_program& program) {
  const std::string stem = std::to_string(std::hash<std::string>{}(program.source));
  record("build " + stem + " in " + std::to_string(getpid()));
  std::ofstream(program_file(stem, ".cl")) << program.source;
  if (const std::string compiler = setting("MOCK_H100_COMPILER"); !compiler.empty()) {
    const std::string log = program_file(stem, ".log");
    const std::string command = compiler + " '" + program_file(stem, ".cl").string() + "' 2>'" + log + "'";
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    program.log = read_file(log);
    if (status != 0) return CL_BUILD_PROGRAM_FAILURE;
  }
  const std::string compiled = read_file(program_file(stem, ".compiled"));
  program.ptx = std::string(kStemComment) + stem + "\n" + (compiled.empty() ? ".target sm_90\n" : compiled);
  return CL_SUCCESS;
}

cl_int build(_cl_program& program) {
  if (program.ptx.empty() && build_from_source(program) != CL_SUCCESS) return CL_BUILD_PROGRAM_FAILURE;
  const std::string stem = program.ptx.substr(kStemComment.size(), program.ptx.find('\n') - kStemComment.size());
  std::ofstream(program_file(stem, ".ptx")) << program.ptx;
  return CL_SUCCESS;
}

cl_int describe_program(const _cl_program& program, cl_program_info what, Reply reply) {
  switch (what) {
    case CL_PROGRAM_NUM_DEVICES: return reply.value<cl_uint>(1);
    case CL_PROGRAM_DEVICES: return reply.value(&device);
    case CL_PROGRAM_BINARY_SIZES: return reply.value(program.ptx.size());
    case CL_PROGRAM_BINARIES:
      if (reply.to != nullptr) program.ptx.copy(*static_cast<char**>(reply.to), program.ptx.size());
      return CL_SUCCESS;
    default: return CL_INVALID_VALUE;
  }
}

// The host plans by what two kernels answer. A Region is two arguments.
void answer_probes(const _cl_kernel& kernel) {
  const auto region = [&](cl_uint index) -> _cl_mem& {
    std::uint64_t address = 0;
    kernel.arguments.at(2 * index).copy(reinterpret_cast<char*>(&address), sizeof address);
    return *buffers.at(address);
  };
  if (kernel.name == "count_resident") region(0).answer = number("MOCK_H100_RESIDENT_GROUPS", units()) << 32 | units();
  if (kernel.name == "report_address") region(1).answer = region(0).address;
}

cl_int launch(const _cl_kernel& kernel, const std::size_t* items, const std::size_t* group) {
  record("launch " + kernel.name);
  return status_of(kernel.name, [&] {
    if (!computes()) return answer_probes(kernel);
    ptx::Launch launch{kernel.arguments, {}, static_cast<std::uint32_t>(group[0]), units()};
    for (int axis = 0; axis < 3; ++axis) launch.groups[axis] = items[axis] / group[axis];
    ptx::run(*kernel.loaded, launch, allocations);
  });
}

cl_mem make_buffer(cl_mem_flags flags, std::size_t bytes) {
  constexpr std::uint64_t kAlignment = 256;
  static std::uint64_t next_address = 1 << 20;
  const std::scoped_lock lock(device_mutex);
  auto* buffer = new _cl_mem;
  if (computes() || (flags & CL_MEM_ALLOC_HOST_PTR) != 0) {
    buffer->held.resize(bytes + kAlignment);
    buffer->address = (std::bit_cast<std::uint64_t>(buffer->held.data()) + kAlignment - 1) & -kAlignment;
  } else {
    buffer->address = std::exchange(next_address, next_address + bytes);
  }
  allocations[buffer->address] = buffer->address + bytes;
  buffers[buffer->address] = buffer;
  return buffer;
}

// A buffer becomes its address. No number that Windlass passes is as large as a handle.
std::string argument_of(const void* value, std::size_t size) {
  std::string bytes(static_cast<const char*>(value), size);
  const std::scoped_lock lock(device_mutex);
  for (const auto& [address, buffer] : buffers) {
    if (size == sizeof address && *static_cast<const cl_mem*>(value) == buffer) std::memcpy(bytes.data(), &address, size);
  }
  return bytes;
}

void add_devices(cl_icd_dispatch& table) {
  table.clGetPlatformInfo = [](auto, cl_platform_info what, auto, void* to, std::size_t* size) {
    return Reply{to, size}.text(what == CL_PLATFORM_VERSION ? "OpenCL 1.2 mock" : "Mock");
  };
  table.clGetDeviceIDs = [](auto, auto, auto, cl_device_id* devices, cl_uint* count) {
    return list_one(&device, devices, count);
  };
  table.clGetDeviceInfo = [](auto, cl_device_info what, auto, void* to, std::size_t* size) {
    return describe_device(what, {to, size});
  };
  table.clRetainDevice = table.clReleaseDevice = [](auto) { return CL_SUCCESS; };
  table.clCreateContext = [](auto, auto, auto, auto, auto, cl_int* status) { return created(new _cl_context, status); };
  table.clRetainContext = retain;
  table.clReleaseContext = release;
}

void add_queues(cl_icd_dispatch& table) {
  table.clCreateCommandQueue = [](auto, auto, auto, cl_int* status) { return created(new _cl_command_queue, status); };
  table.clRetainCommandQueue = retain;
  table.clReleaseCommandQueue = release;
  table.clFlush = table.clFinish = [](auto) { return CL_SUCCESS; };
  table.clWaitForEvents = [](auto, auto) { return CL_SUCCESS; };
  table.clRetainEvent = retain;
  table.clReleaseEvent = release;
  table.clGetEventProfilingInfo = [](auto, cl_profiling_info what, auto, void* to, std::size_t* size) {
    return Reply{to, size}.value<cl_ulong>(what == CL_PROFILING_COMMAND_END ? 1 : 0);
  };
}

void add_buffers(cl_icd_dispatch& table) {
  table.clCreateBuffer = [](auto, cl_mem_flags flags, std::size_t bytes, auto, cl_int* status) {
    return created(make_buffer(flags, bytes), status);
  };
  table.clRetainMemObject = retain;
  table.clReleaseMemObject = release;
  table.clEnqueueMapBuffer = [](auto, cl_mem buffer, auto, auto, std::size_t offset, auto, auto, auto, auto,
                                cl_int* status) { return created<void>(memory_of(buffer, offset), status); };
  table.clEnqueueUnmapMemObject = [](auto, auto, auto, auto, auto, cl_event* event) { return completed(event); };
  table.clEnqueueFillBuffer = [](auto, cl_mem buffer, const void* byte, auto, std::size_t offset, std::size_t bytes, auto,
                                 auto, cl_event* event) {
    if (computes()) std::memset(memory_of(buffer, offset), *static_cast<const unsigned char*>(byte), bytes);
    return completed(event);
  };
  table.clEnqueueWriteBuffer = [](auto, cl_mem buffer, auto, std::size_t offset, std::size_t bytes, const void* from, auto,
                                  auto, cl_event* event) {
    if (computes()) std::memcpy(memory_of(buffer, offset), from, bytes);
    return completed(event);
  };
  table.clEnqueueReadBuffer = [](auto, cl_mem buffer, auto, std::size_t offset, std::size_t bytes, void* to, auto, auto,
                                 cl_event* event) {
    record("read");
    std::memset(to, 0, bytes);
    if (offset == 0) std::memcpy(to, &buffer->answer, std::min(bytes, sizeof buffer->answer));
    if (computes()) std::memcpy(to, memory_of(buffer, offset), bytes);
    return completed(event);
  };
}

void add_programs(cl_icd_dispatch& table) {
  table.clCreateProgramWithSource = [](auto, auto, const char** texts, const std::size_t* sizes, cl_int* status) {
    return created(new _cl_program{.source = {texts[0], sizes[0]}}, status);
  };
  table.clCreateProgramWithBinary = [](auto, auto, auto, const std::size_t* sizes, const unsigned char** binaries, auto,
                                       cl_int* status) {
    return created(new _cl_program{.ptx = {binaries[0], binaries[0] + sizes[0]}}, status);
  };
  table.clRetainProgram = retain;
  table.clReleaseProgram = release;
  table.clBuildProgram = [](cl_program program, auto, auto, auto, auto, auto) { return build(*program); };
  table.clGetProgramInfo = [](cl_program program, cl_program_info what, auto, void* to, std::size_t* size) {
    return describe_program(*program, what, {to, size});
  };
  table.clGetProgramBuildInfo = [](cl_program program, auto, auto, auto, void* to, std::size_t* size) {
    return Reply{to, size}.text(program->log);
  };
}

void add_kernels(cl_icd_dispatch& table) {
  table.clCreateKernel = [](cl_program program, const char* name, cl_int* status) {
    auto* kernel = new _cl_kernel{.name = name};
    *status = computes() ? status_of(name, [&] { kernel->loaded = ptx::load(program->ptx, name); }) : CL_SUCCESS;
    return kernel;
  };
  table.clRetainKernel = retain;
  table.clReleaseKernel = release;
  table.clSetKernelArg = [](cl_kernel kernel, cl_uint index, std::size_t size, const void* value) {
    kernel->arguments.resize(std::max<std::size_t>(kernel->arguments.size(), index + 1));
    kernel->arguments[index] = argument_of(value, size);
    return CL_SUCCESS;
  };
  table.clEnqueueNDRangeKernel = [](auto, cl_kernel kernel, auto, auto, const std::size_t* items,
                                    const std::size_t* group, auto, auto, cl_event* event) {
    completed(event);
    return launch(*kernel, items, group);
  };
}

const cl_icd_dispatch* dispatch_table() {
  static const cl_icd_dispatch table = [] {
    cl_icd_dispatch filled{};
    for (const auto add : {add_devices, add_queues, add_buffers, add_programs, add_kernels}) add(filled);
    return filled;
  }();
  return &table;
}

}  // namespace

_cl_mem::~_cl_mem() {
  const std::scoped_lock lock(device_mutex);
  allocations.erase(address);
  buffers.erase(address);
}

// The library takes the name of NVIDIA's, which gpu/runtime/discovery.cpp opens and asks for this one function.
void* clGetExtensionFunctionAddress(const char* /*name*/) { return reinterpret_cast<void*>(list_platforms); }
