find_package(xsimd REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

file(GLOB sources CONFIGURE_DEPENDS *.cpp steps/*.cpp)
add_library(windlass_ops STATIC ${sources})
windlass_share_headers(windlass_ops)
target_link_libraries(windlass_ops PUBLIC windlass_graph PRIVATE PkgConfig::hwloc Threads::Threads)

# Compiles the kernels for one instruction set, into the namespace of that name; instruction_sets.cpp lists them too.
# Always optimised, since they rely on inlining (see kernels/kernels.cpp).
function(windlass_kernels isa)
  add_library(windlass_kernels_${isa} OBJECT kernels/kernels.cpp)
  set_target_properties(windlass_kernels_${isa} PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(windlass_kernels_${isa} PRIVATE WINDLASS_KERNELS=${isa})
  target_compile_options(windlass_kernels_${isa} PRIVATE -O2 ${ARGN})
  target_link_libraries(windlass_kernels_${isa} PRIVATE xsimd)
  target_sources(windlass_ops PRIVATE $<TARGET_OBJECTS:windlass_kernels_${isa}>)
  set_property(GLOBAL APPEND PROPERTY windlass_kernel_objects $<TARGET_OBJECTS:windlass_kernels_${isa}>)
endfunction()

windlass_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 finds uninitialised values in its own AVX-512 headers.
  set(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -Wno-uninitialized -Wno-maybe-uninitialized)
  windlass_kernels(avx2 ${avx2})
  windlass_kernels(avx2_vnni ${avx2} -mavxvnni)
  windlass_kernels(avx512 ${avx512})
  windlass_kernels(avx512_vnni ${avx512} -mavx512vnni)
  windlass_kernels(avx512_bf16 ${avx512} -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  windlass_kernels(neon_dot -march=armv8.2-a+dotprod)
endif()
