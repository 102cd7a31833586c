// An OpenCL driver that presents itself as an H100 and runs nothing. The back end plans against it as against the card,
// and it records what is built and launched. scripts/h100/mock_card.py is its other half.
//
// MOCK_H100_LOG names a file that gets a line for each event: "build STEM in PID", "launch KERNEL" or "read".
// MOCK_H100_PROGRAMS names a folder. STEM.cl there is a program's source, and STEM.ptx the PTX that would run.
// MOCK_H100_COMPILER, if set, is a command. Given STEM.cl, it writes STEM.compiled unless it has no use for it.
// MOCK_H100_MEBIBYTES, MOCK_H100_UNITS and MOCK_H100_RESIDENT_GROUPS, if set, make it a lesser card.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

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

// Device memory reads as zeros, but for a probe's answer at its start.
struct _cl_mem : Object {
  std::vector<std::byte> pinned;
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
  std::map<cl_uint, std::string> arguments;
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
void launch(const _cl_kernel& kernel) {
  record("launch " + kernel.name);
  const auto region = [&](cl_uint index) -> _cl_mem& {
    cl_mem buffer = nullptr;
    kernel.arguments.at(2 * index).copy(reinterpret_cast<char*>(&buffer), sizeof(cl_mem));
    return *buffer;
  };
  if (kernel.name == "count_resident") region(0).answer = number("MOCK_H100_RESIDENT_GROUPS", units()) << 32 | units();
  if (kernel.name == "report_address") region(1).answer = region(0).address;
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
    static std::atomic<std::uint64_t> next_address = 1 << 20;
    auto* buffer = new _cl_mem;
    buffer->address = next_address.fetch_add(bytes);
    if ((flags & CL_MEM_ALLOC_HOST_PTR) != 0) buffer->pinned.resize(bytes);
    return created(buffer, status);
  };
  table.clRetainMemObject = retain;
  table.clReleaseMemObject = release;
  table.clEnqueueMapBuffer = [](auto, cl_mem buffer, auto, auto, std::size_t offset, auto, auto, auto, auto,
                                cl_int* status) { return created<void>(&buffer->pinned.at(offset), status); };
  table.clEnqueueUnmapMemObject = [](auto, auto, auto, auto, auto, cl_event* event) { return completed(event); };
  table.clEnqueueFillBuffer = [](auto, auto, auto, auto, auto, auto, auto, auto, cl_event* event) {
    return completed(event);
  };
  table.clEnqueueWriteBuffer = [](auto, auto, auto, auto, auto, auto, auto, auto, cl_event* event) {
    return completed(event);
  };
  table.clEnqueueReadBuffer = [](auto, cl_mem buffer, auto, std::size_t offset, std::size_t bytes, void* to, auto, auto,
                                 cl_event* event) {
    record("read");
    std::memset(to, 0, bytes);
    if (offset == 0) std::memcpy(to, &buffer->answer, std::min(bytes, sizeof buffer->answer));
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
  table.clCreateKernel = [](auto, const char* name, cl_int* status) {
    return created(new _cl_kernel{.name = name}, status);
  };
  table.clRetainKernel = retain;
  table.clReleaseKernel = release;
  table.clSetKernelArg = [](cl_kernel kernel, cl_uint index, std::size_t size, const void* value) {
    kernel->arguments[index].assign(static_cast<const char*>(value), size);
    return CL_SUCCESS;
  };
  table.clEnqueueNDRangeKernel = [](auto, cl_kernel kernel, auto, auto, auto, auto, auto, auto, cl_event* event) {
    launch(*kernel);
    return completed(event);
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

// The library takes the name of NVIDIA's, which gpu/runtime/discovery.cpp opens and asks for this one function.
void* clGetExtensionFunctionAddress(const char* /*name*/) { return reinterpret_cast<void*>(list_platforms); }
