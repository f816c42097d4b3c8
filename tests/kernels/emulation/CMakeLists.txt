# The CUDA back end built for the host, under the sanitizers: `_emulated` as it is, and `_mutant` with a wrong gradient.
set(SANITIZE -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr,null,pointer-overflow,object-size
  -fno-sanitize-recover=all)

function(add_emulated_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE . ${CSRC}/cuda)
endfunction()

function(add_emulated_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_emulated_objects(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O1 -g1 -fno-strict-aliasing ${SANITIZE})
endfunction()

function(add_emulated_backend name)
  add_backend(${name})
  target_compile_definitions(_${name} PRIVATE SPLAT_NEAREST)
  target_compile_options(_${name} PRIVATE -O0)
  target_link_libraries(_${name} PRIVATE emulated_machine emulated_common ${ARGN} Threads::Threads)
  target_link_options(_${name} PRIVATE ${SANITIZE})
endfunction()

# The mutation leaves the gradient of alpha out of the backward pass.
set(MUTATED ${CSRC}/cuda/blend_backward.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${MUTATED})
file(READ ${MUTATED} source)
string(REPLACE "in.d_alpha && channels.first == 0" "false" source "${source}")
file(CONFIGURE OUTPUT mutant.cu CONTENT "@source@" @ONLY)

list(REMOVE_ITEM CUDA_KERNELS ${MUTATED})
add_emulated_objects(emulated_machine machine.cpp runtime.cpp)
target_compile_options(emulated_machine PRIVATE -fcf-protection=none)
add_emulated_kernels(emulated_common ${CUDA_KERNELS})
add_emulated_kernels(emulated_right ${MUTATED})
add_emulated_kernels(emulated_wrong ${CMAKE_CURRENT_BINARY_DIR}/mutant.cu faults.cu)
add_emulated_backend(emulated emulated_right)
add_emulated_backend(mutant emulated_wrong)

# Python must load these before anything else.
foreach(library asan stdc++)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${library}.so OUTPUT_VARIABLE path)
  string(APPEND preload ${path})
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/_emulated.preload ${preload})
install(FILES ${PROJECT_BINARY_DIR}/_emulated.preload DESTINATION shared_cuda)
