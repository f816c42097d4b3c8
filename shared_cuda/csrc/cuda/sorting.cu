#include "sorting.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace splat {
namespace {

// CUB takes a null workspace for a question about its size, so this is never empty.
void* workspace_of(Context& context, size_t bytes) { return context.scratch<char>(bytes + 1); }

template <class T>
void bring_back(T* wanted, const T* found, int count, cudaStream_t stream) {
    if (found != wanted) check(cudaMemcpyAsync(wanted, found, count * sizeof(T), cudaMemcpyDeviceToDevice, stream));
}

}  // namespace

template <class Key>
Sorter<Key>::Sorter(Context& context, int count, int bits) : stream(stream_of(context)), count(count), bits(bits) {
    spare_keys = context.scratch<Key>(count);
    spare_values = context.scratch<uint32_t>(count);
    cub::DoubleBuffer<Key> keys(spare_keys, spare_keys);
    cub::DoubleBuffer<uint32_t> values(spare_values, spare_values);
    check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, values, count, 0, bits, stream));
    workspace = workspace_of(context, bytes);
}

template <class Key>
void Sorter<Key>::sort(Key* keys, uint32_t* values) const {
    if (count == 0 || bits == 0) return;
    cub::DoubleBuffer<Key> both_keys(keys, spare_keys);
    cub::DoubleBuffer<uint32_t> both_values(values, spare_values);
    size_t size = bytes;
    check(cub::DeviceRadixSort::SortPairs(workspace, size, both_keys, both_values, count, 0, bits, stream));
    // Only after an odd number of passes. Depths take four, and the tiles of most pictures two.
    bring_back(keys, both_keys.Current(), count, stream);
    bring_back(values, both_values.Current(), count, stream);
}

template class Sorter<uint16_t>;
template class Sorter<uint32_t>;

void exclusive_sum(Context& context, uint32_t* values, int count) {
    size_t bytes = 0;
    check(cub::DeviceScan::ExclusiveSum(nullptr, bytes, values, values, count, stream_of(context)));
    void* workspace = workspace_of(context, bytes);
    check(cub::DeviceScan::ExclusiveSum(workspace, bytes, values, values, count, stream_of(context)));
}

}  // namespace splat
