// hidden += delta, in place, one float4 a thread.
#include <metal_stdlib>
using namespace metal;

kernel void residual_add(device float4       *hidden [[buffer(0)]],
                         device const float4 *delta  [[buffer(1)]],
                         constant uint       &n      [[buffer(2)]],
                         uint i [[thread_position_in_grid]]) {
    if (i < n / 4) hidden[i] += delta[i];
}
