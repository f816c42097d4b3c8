# Builds one Python module per back end into shared_cuda/. shared_cuda/backends.py chooses among them.
cmake_minimum_required(VERSION 3.24)
project(shared_cuda LANGUAGES CXX)

option(SPLAT_CUDA "Build the CUDA back end if a working nvcc is found" ON)
option(SPLAT_TOOLKIT "Prefer the nvcc of an installed CUDA toolkit to that of NVIDIA's wheel" ON)
option(SPLAT_TEST_MODULES "Also build the back ends that only tests use" OFF)
set(SPLAT_SANITISE "" CACHE STRING "What -fsanitize the CPU back ends get. tests/kernels/sanitise.py sets it")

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
set(QUICK_BUILD -Dalways_inline=)  # Compiles several times faster, for what only tests run.

function(add_backend name)
  nanobind_add_module(_${name} NOMINSIZE ${CSRC}/bindings.cpp ${ARGN})
  target_compile_definitions(_${name} PRIVATE SPLAT_MODULE=_${name})
  set_target_properties(_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS _${name} LIBRARY DESTINATION shared_cuda)
  set_property(GLOBAL APPEND PROPERTY SPLAT_BACKENDS ${name})
endfunction()

function(add_cpu_backend name lanes)
  list(TRANSFORM CPU_KERNELS PREPEND ${CSRC}/cpu/ OUTPUT_VARIABLE sources)
  add_backend(${name} ${sources})
  target_compile_definitions(_${name} PRIVATE SPLAT_LANES=${lanes})
  target_compile_options(_${name} PRIVATE
    -fno-math-errno -fno-trapping-math -fno-strict-aliasing -ffp-contract=fast -fopenmp-simd -Wno-psabi ${ARGN})
  target_link_libraries(_${name} PRIVATE Threads::Threads)
  if(SPLAT_SANITISE)
    target_compile_options(_${name} PRIVATE -Og ${QUICK_BUILD} -g1 -fsanitize=${SPLAT_SANITISE} -fno-sanitize-recover=all)
    target_link_options(_${name} PRIVATE -fsanitize=${SPLAT_SANITISE})
  endif()
  # ThreadSanitizer cannot see OpenMP's barriers.
  if(OpenMP_CXX_FOUND AND NOT name STREQUAL "portable16" AND NOT SPLAT_SANITISE STREQUAL "thread")
    target_link_libraries(_${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endfunction()

set(CPU_KERNELS adam.cpp blend.cpp blend_backward.cpp compare.cpp instances.cpp project.cpp tally.cpp
  thread_pool.cpp tiling.cpp walk.cpp)
add_cpu_backend(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES arm64)
  # Tuned for an Intel processor, the compiler would gather, which is slow on AMD's and on patched ones.
  add_cpu_backend(avx2 8 -march=haswell -mtune=generic)
  add_cpu_backend(avx512 16 -march=skylake-avx512 -mprefer-vector-width=512)
endif()
if(SPLAT_TEST_MODULES)
  # AVX-512's tiles, and the code for processors without x86 intrinsics or OpenMP, on any machine.
  add_cpu_backend(portable16 16 -O1 ${QUICK_BUILD})
endif()

set(CUDA_KERNELS adam.cu blend.cu blend_backward.cu compare.cu instances.cu nearest.cu project.cu project_backward.cu
  sorting.cu tally.cu tiling.cu tree.cu)
list(TRANSFORM CUDA_KERNELS PREPEND ${CSRC}/cuda/)

if(SPLAT_CUDA)
  include(cmake/nvcc.cmake)
endif()
if(NVCC_VERSION)
  message(STATUS "Building the CUDA back end for ${CMAKE_CUDA_ARCHITECTURES} with ${CMAKE_CUDA_COMPILER}")
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  add_library(cuda_kernels OBJECT ${CUDA_KERNELS})
  set_target_properties(cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(cuda_kernels PRIVATE --use_fast_math)
  set_source_files_properties(${CSRC}/cuda/tiling.cu PROPERTIES COMPILE_OPTIONS --fmad=false)  # The file says why.
  add_backend(cuda)
  target_compile_definitions(_cuda PRIVATE SPLAT_DEVICE_MEMORY SPLAT_NEAREST)
  target_include_directories(_cuda PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(_cuda PRIVATE cuda_kernels)
  if(NVCC_LIBRARIES)
    target_link_options(_cuda PRIVATE -L${NVCC_LIBRARIES})
  endif()
  if(SPLAT_TEST_MODULES)
    # Keeps what ptxas says of each kernel's registers and shared memory, for the tests.
    set(reports ${PROJECT_BINARY_DIR}/_cuda.ptxas)
    target_compile_options(cuda_kernels PRIVATE --resource-usage)
    set_target_properties(cuda_kernels PROPERTIES
      CUDA_COMPILER_LAUNCHER "sh;${PROJECT_SOURCE_DIR}/tests/kernels/keep_report.sh;${reports}")
    install(DIRECTORY ${reports} DESTINATION shared_cuda)
  endif()
endif()

if(SPLAT_TEST_MODULES AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_subdirectory(tests/kernels/emulation)
endif()

get_property(backends GLOBAL PROPERTY SPLAT_BACKENDS)
list(JOIN backends ", " backends)
install(CODE "message(STATUS \"Back ends built: ${backends}\")")

if(SKBUILD)  # A build of the kernels alone needs no network.
  include(cmake/page_library.cmake)
endif()
