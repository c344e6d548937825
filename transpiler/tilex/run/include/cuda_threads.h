// CUDA's launches, barriers, warp functions and atomics, on the fiber runtime.
#pragma once
#include "cuda_types.h"
#include "ptx.h"

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(tilex::Triple t) : x(t.x), y(t.y), z(t.z) {}
};
#define threadIdx (tilex::self->position)
#define blockIdx (tilex::block_position)
#define blockDim (tilex::block_size)
#define gridDim (tilex::grid_size)
constexpr int warpSize = tilex::simd_width;

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorMisalignedAddress = 716,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
typedef struct CUstream_st* cudaStream_t;

namespace tilex {

constexpr Size default_shared_bytes = 48 << 10, most_shared_bytes = 227 << 10;
inline Size allowed_shared_bytes = default_shared_bytes;
inline cudaError_t last_error;
inline void* dynamic_shared;

// What stands between `<<<` and `>>>`.
struct Launch {
    dim3 grid, block;
    Size bytes;
    Launch(dim3 grid, dim3 block, Size bytes = 0, cudaStream_t = nullptr) : grid(grid), block(block), bytes(bytes) {}

    template <class Kernel>
    void run(Kernel kernel) const {
        Size threads = Size(block.x) * block.y * block.z;
        if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y >> 16 || grid.z >> 16 || !threads || threads > 1024)
            last_error = cudaErrorInvalidConfiguration;
        else if (bytes > allowed_shared_bytes)
            last_error = cudaErrorInvalidValue;
        else {
            limit_shared(allowed_shared_bytes + (allowed_shared_bytes > default_shared_bytes) * default_shared_bytes);
            dynamic_shared = shared("dynamic shared memory", bytes);
            run_grid({grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, [](void* k) { (*(Kernel*)k)(); }, &kernel);
        }
    }
};

inline void require_success(cudaError_t status) {
    if (status == cudaSuccess) status = last_error;
    if (status == cudaErrorInvalidConfiguration) fail("capacity", "the launch has a grid or block that CUDA refuses");
    if (status != cudaSuccess) fail("input", "the launcher or CUDA refuses these arguments");
}

// The named lanes must all be here, or have ended.
inline unsigned join(unsigned mask) {
    struct Slot { unsigned active, alive; } slot;
    collective(slot, [](Meeting<Slot> all) { all.each([&](int k) { all[k] = {all.lanes.active, all.lanes.alive}; }); });
    if (mask & slot.alive & ~slot.active || !(mask >> lane() & 1))
        fail("divergence", "a warp function is not reached by exactly the lanes that its mask names");
    return mask & slot.active;
}

// How many threads of the block vote yes.
inline int block_count(bool vote) {
    static int count;
    block_barrier(), count = 0;
    block_barrier(), count += vote;
    block_barrier();
    return count;
}

}  // namespace tilex

inline cudaError_t cudaPeekAtLastError() { return tilex::last_error; }
inline cudaError_t cudaGetLastError() {
    cudaError_t error = tilex::last_error;
    tilex::last_error = cudaSuccess;
    return error;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = nullptr) {
    return __builtin_memset(to, value, bytes), cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (size_t(value) > tilex::most_shared_bytes) return cudaErrorInvalidValue;
    tilex::allowed_shared_bytes = max(tilex::allowed_shared_bytes, size_t(value));
    return cudaSuccess;
}

inline void __syncthreads() { tilex::block_barrier(); }
inline int __syncthreads_count(int vote) { return tilex::block_count(vote); }
inline int __syncthreads_or(int vote) { return tilex::block_count(vote) > 0; }
inline int __syncthreads_and(int vote) { return tilex::block_count(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { tilex::join(mask); }
inline void __threadfence() {}
inline void __threadfence_block() {}
[[noreturn]] inline void __trap() { tilex::fail("crash", "the kernel called __trap"); }

#define TILEX_SHUFFLE(name, ...)                                                                     \
    template <class T>                                                                               \
    auto name(unsigned mask, T value, unsigned n, int width = warpSize) {                            \
        unsigned lane = tilex::lane(), at = lane % width;                                            \
        tilex::join(mask);                                                                           \
        if constexpr (tilex::Integer<T>) return tilex::shuffle(+value, __VA_ARGS__);                 \
        else return tilex::shuffle(value, __VA_ARGS__);                                              \
    }
TILEX_SHUFFLE(__shfl_sync, lane - at + n % width)
TILEX_SHUFFLE(__shfl_up_sync, at >= n ? lane - n : lane)
TILEX_SHUFFLE(__shfl_down_sync, at + n < width ? lane + n : lane)
TILEX_SHUFFLE(__shfl_xor_sync, (lane ^ n) < lane - at + width ? lane ^ n : lane)

inline unsigned __activemask() { return tilex::ballot(true); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return mask = tilex::join(mask), mask & tilex::ballot(vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

#define TILEX_REDUCTION(name, ...)                                                                   \
    template <tilex::OneOf<int, unsigned> T>                                                         \
    T __reduce_##name##_sync(unsigned mask, T value) {                                               \
        mask = tilex::join(mask);                                                                    \
        T a = tilex::shuffle(value, __ffs(mask) - 1);                                                \
        for (int k = 0; k < warpSize; k++)                                                           \
            if (T b = tilex::shuffle(value, k); k >= __ffs(mask) && mask >> k & 1) a = __VA_ARGS__;  \
        return a;                                                                                    \
    }
TILEX_REDUCTION(add, a + b) TILEX_REDUCTION(min, min(a, b)) TILEX_REDUCTION(max, max(a, b))
TILEX_REDUCTION(and, a & b) TILEX_REDUCTION(or, a | b) TILEX_REDUCTION(xor, a ^ b)

#define TILEX_WORDS int, unsigned, unsigned long long
#define TILEX_ATOMIC(name, result, ...)                                                              \
    template <tilex::OneOf<__VA_ARGS__> T>                                                           \
    T name(T* place, tilex::bare<T> value) { return tilex::atomic_update(place, [&](T old) { return T(result); }); }
TILEX_ATOMIC(atomicAdd, old + value, TILEX_WORDS, float, double, __half, __half2, __nv_bfloat16, __nv_bfloat162)
TILEX_ATOMIC(atomicSub, old - value, int, unsigned)
TILEX_ATOMIC(atomicExch, value, TILEX_WORDS, float)
TILEX_ATOMIC(atomicMin, min(old, value), TILEX_WORDS, long long)
TILEX_ATOMIC(atomicMax, max(old, value), TILEX_WORDS, long long)
TILEX_ATOMIC(atomicAnd, old & value, TILEX_WORDS, long long)
TILEX_ATOMIC(atomicOr, old | value, TILEX_WORDS, long long)
TILEX_ATOMIC(atomicXor, old ^ value, TILEX_WORDS, long long)
TILEX_ATOMIC(atomicInc, old >= value ? 0 : old + 1, unsigned)
TILEX_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1, unsigned)
template <tilex::OneOf<TILEX_WORDS, unsigned short> T>
T atomicCAS(T* place, tilex::bare<T> expected, tilex::bare<T> value) {
    return tilex::atomic_update(place, [&](T old) { return old == expected ? value : old; });
}

inline size_t __cvta_generic_to_shared(const void* place) { return tilex::shared_address(place); }
inline void* __cvta_shared_to_generic(size_t address) { return tilex::shared_pointer(address, 0); }
inline size_t __cvta_generic_to_global(const void* place) { return size_t(place); }
inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
    ptx::start_copy(ptx::in_shared(tilex::shared_address(to), bytes), (const char*)from, bytes, unsigned(bytes - zeros));
}
inline void __pipeline_commit() { ptx::commit_copies(); }
inline void __pipeline_wait_prior(size_t groups) { ptx::await_copies(groups); }
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned picks) { return ptx::prmt(a, b, picks & 0x7777); }
inline unsigned __brev(unsigned x) { return ptx::brev(x); }
inline int __dp4a(int a, int b, int sum) { return ptx::dp4a<ptx::s8, ptx::s8>(a, b, sum); }

#define TILEX_LOAD(name) template <class T> T name(const T* from) { return *from; }
#define TILEX_STORE(name) template <class T> void name(T* to, tilex::bare<T> value) { *to = value; }
TILEX_LOAD(__ldg) TILEX_LOAD(__ldca) TILEX_LOAD(__ldcg) TILEX_LOAD(__ldcs) TILEX_LOAD(__ldlu)
TILEX_STORE(__stcg) TILEX_STORE(__stcs) TILEX_STORE(__stwb) TILEX_STORE(__stwt)
