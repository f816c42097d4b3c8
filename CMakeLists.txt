# Builds one Python module per back end into shared_cuda/. shared_cuda/backends.py chooses among them.
cmake_minimum_required(VERSION 3.24)
project(shared_cuda LANGUAGES CXX)

option(SPLAT_TEST_MODULES "Also build the back ends that only tests use" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
# On Linux, GCC's OpenMP runtime is the one that torch has loaded. A second runtime would fight it.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  find_package(OpenMP COMPONENTS CXX)
endif()

set(CSRC ${CMAKE_CURRENT_SOURCE_DIR}/shared_cuda/csrc)

function(add_backend name)
  nanobind_add_module(_${name} NOMINSIZE ${CSRC}/bindings.cpp ${ARGN})
  target_compile_definitions(_${name} PRIVATE SPLAT_MODULE=_${name})
  install(TARGETS _${name} LIBRARY DESTINATION shared_cuda)
endfunction()

function(add_cpu_backend name lanes)
  list(TRANSFORM CPU_KERNELS PREPEND ${CSRC}/cpu/ OUTPUT_VARIABLE sources)
  add_backend(${name} ${sources})
  target_compile_definitions(_${name} PRIVATE SPLAT_LANES=${lanes})
  target_compile_options(_${name} PRIVATE
    -fno-math-errno -fno-trapping-math -fno-strict-aliasing -ffp-contract=fast -fopenmp-simd -Wno-psabi ${ARGN})
  target_link_libraries(_${name} PRIVATE Threads::Threads)
  if(OpenMP_CXX_FOUND AND NOT name STREQUAL "portable16")
    target_link_libraries(_${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endfunction()

set(CPU_KERNELS adam.cpp blend.cpp blend_backward.cpp compare.cpp project.cpp tiling.cpp)
add_cpu_backend(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_backend(avx2 8 -march=haswell -mtune=skylake)
  add_cpu_backend(avx512 16 -march=skylake-avx512 -mprefer-vector-width=512)
endif()
if(SPLAT_TEST_MODULES)
  # AVX-512's tiles, and the code for processors without x86 intrinsics or OpenMP, on any machine.
  add_cpu_backend(portable16 16 -O1)
endif()
