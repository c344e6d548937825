// y = a + b. A thread takes one float4; the last thread finishes a ragged end.
#include <metal_stdlib>
using namespace metal;

kernel void vec_add(device const float *a [[buffer(0)]],
                    device const float *b [[buffer(1)]],
                    device float       *y [[buffer(2)]],
                    constant uint      &n [[buffer(3)]],
                    uint gid [[thread_position_in_grid]]) {
    const uint i = 4 * gid;
    if (i + 4 <= n) {
        ((device float4 *)y)[gid] = ((device const float4 *)a)[gid] + ((device const float4 *)b)[gid];
    } else {
        for (uint j = i; j < n; ++j) y[j] = a[j] + b[j];
    }
}
