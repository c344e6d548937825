// The host side of a run on a real GPU, for nvcc: copies the buffers there, launches, and copies them back.
#pragma once
#include <cuda_runtime.h>

#include <tuple>
#include <type_traits>

#include "tilex_host.h"

namespace tilex {

inline void* on_device[max_regions];

inline void require(cudaError_t status, const char* kind) {
    if (status == cudaErrorIllegalAddress) kind = "bounds";
    if (status == cudaErrorMisalignedAddress) kind = "align";
    if (status != cudaSuccess) fault(kind, "CUDA reports: %s", cudaGetErrorString(status));
}

template <int K, class Result, class... All>
auto argument(Result (*)(All...), const char* name) {
    using T = std::tuple_element_t<K, std::tuple<All...>>;
    if constexpr (std::is_pointer_v<T>) {
        if (!has_buffer(name)) fault("input", "the inputs have no buffer %s", name);
        return (T)on_device[find(buffer_entries, buffer_count, name)->integer];
    } else {
        return number<T>(name);
    }
}

// The numbers @0 to @6 are the grid, the threads and the bytes of dynamic shared memory.
template <class Kernel, class... Arguments>
cudaError_t launch(Kernel kernel, Arguments... arguments) {
    auto size = number<unsigned>;
    dim3 grid(size("@0"), size("@1"), size("@2")), block(size("@3"), size("@4"), size("@5"));
    if (!grid.x || !grid.y || !grid.z) return cudaSuccess;
    require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, size("@6")), "capacity");
    kernel<<<grid, block, size("@6")>>>(arguments...);
    return cudaGetLastError();
}

template <class Call>
void run_on_device(char** argv, Call call) {
    start(argv);
    cudaDeviceProp properties;
    require(cudaGetDeviceProperties(&properties, 0), "toolchain");
    snprintf(buffer("@device"), buffer_bytes("@device"), "%s", properties.name);
    for (int k = 0; k < given_regions; k++) {
        require(cudaMalloc(&on_device[k], regions[k].bytes), "input");
        require(cudaMemcpy(on_device[k], regions[k].data, regions[k].bytes, cudaMemcpyHostToDevice), "toolchain");
    }
    if constexpr (std::is_void_v<decltype(call())>) call();
    else require(call(), "input");
    require(cudaGetLastError(), "input");
    require(cudaDeviceSynchronize(), "crash");
    for (int k = 0; k < given_regions; k++)
        require(cudaMemcpy(regions[k].data, on_device[k], regions[k].bytes, cudaMemcpyDeviceToHost), "toolchain");
    finish();
}

}  // namespace tilex
