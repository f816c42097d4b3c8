// CMake builds this to learn whether nvcc reads the host compiler's headers and CUB's, and links.
#include <functional>
#include <memory>

#include <cub/device/device_radix_sort.cuh>

#include "launch.h"

int main() { return cudaGetLastError(); }
