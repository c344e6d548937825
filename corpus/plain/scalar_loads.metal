// y = a + b, one float a thread. Compare msl/vec_add.metal.
#include <metal_stdlib>
using namespace metal;

kernel void vec_add(device const float *a [[buffer(0)]],
                    device const float *b [[buffer(1)]],
                    device float       *y [[buffer(2)]],
                    constant uint      &n [[buffer(3)]],
                    uint i [[thread_position_in_grid]]) {
    if (i < n) y[i] = a[i] + b[i];
}
