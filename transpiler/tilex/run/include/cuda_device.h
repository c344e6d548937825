// Makes a CUDA launcher or kernel callable with its arguments in two arrays, as integers and as floats.
#pragma once
#include <cuda_runtime.h>

#include <tuple>
#include <type_traits>

namespace tilex {

template <int K, class Result, class... All>
auto argument(Result (*)(All...), const unsigned long long* integers, const double* floats) {
    using T = std::tuple_element_t<K, std::tuple<All...>>;
    if constexpr (std::is_pointer_v<T> || std::is_integral_v<T>) return (T)integers[K];
    else if constexpr (std::is_same_v<T, double>) return floats[K];
    else return T(float(floats[K]));
}

// `sizes` are the grid, the threads and the bytes of dynamic shared memory.
template <class Kernel, class... Arguments>
cudaError_t launch(Kernel kernel, const unsigned long long* sizes, Arguments... arguments) {
    dim3 grid(sizes[0], sizes[1], sizes[2]), block(sizes[3], sizes[4], sizes[5]);
    if (!grid.x || !grid.y || !grid.z) return cudaSuccess;
    if (cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizes[6]))
        return status;
    kernel<<<grid, block, sizes[6]>>>(arguments...);
    return cudaSuccess;
}

// What went wrong in a call, or null.
template <class Call>
const char* problem(Call call) {
    cudaError_t status = cudaSuccess;
    if constexpr (std::is_same_v<decltype(call()), cudaError_t>) status = call();
    else call();
    if (cudaError_t last = cudaGetLastError()) status = last;
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace tilex
