// c = a @ b, one element a thread, with no matrix unit. Compare msl/matmul.metal.
#include <metal_stdlib>
using namespace metal;

kernel void matmul(device const half *a [[buffer(0)]],
                   device const half *b [[buffer(1)]],
                   device float      *c [[buffer(2)]],
                   constant uint     &m [[buffer(3)]],
                   constant uint     &n [[buffer(4)]],
                   constant uint     &k [[buffer(5)]],
                   uint2 at [[thread_position_in_grid]]) {
    const uint row = at.y, col = at.x;
    if (row >= m || col >= n) return;
    float sum = 0.0f;
    for (uint p = 0; p < k; ++p) sum += float(a[size_t(row) * k + p]) * float(b[size_t(p) * n + col]);
    c[size_t(row) * n + col] = sum;
}
