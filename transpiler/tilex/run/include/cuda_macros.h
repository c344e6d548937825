// The macros of CUDA's compiler and headers. `__global__` and `__shared__` are left for the translation to find.
#pragma once
#include "limits_macros.h"
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(...) ((void)0)
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define M_PI 3.14159265358979323846
