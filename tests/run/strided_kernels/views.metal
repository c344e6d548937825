#include <metal_stdlib>
using namespace metal;

struct Packed { half gain; char weights[6]; };
struct Layout { int rows; int records; ulong row_bytes; };

// Each threadgroup sums two rows, and reads the second whether or not it is there.
kernel void row_pairs(constant Layout &at, device const char *table, device float *sums,
                      uint pair [[threadgroup_position_in_grid]], uint lane [[thread_index_in_simdgroup]]) {
    for (int k = 0; k < 2; ++k) {
        int row = 2 * pair + k;
        device const Packed *records = (device const Packed *)(table + row * at.row_bytes);
        float total = 0;
        for (int i = lane; i < at.records; i += 32) {
            float gain = records[i].gain;
            total += gain * records[i].weights[5];
        }
        total = simd_sum(total);
        if (lane == 0 && row < at.rows) sums[row] = total;
    }
}

kernel void joined(device const char *left, device const char *right, device float *both, constant int &n,
                   constant int &m, constant ulong &left_step, constant ulong &right_step,
                   uint i [[thread_position_in_grid]]) {
    if (int(i) >= n + m) return;
    device const char *place = int(i) < n ? left + i * left_step : right + (int(i) - n) * right_step;
    both[i] = *(device const float *)place;
}

kernel void running_sums(device const float *x, device float *y, constant uint &steps, constant uint &width,
                         uint part [[threadgroup_position_in_grid]], uint lane [[thread_position_in_threadgroup]]) {
    float total = 0;
    for (uint at = 0; at < steps * width; at += width) {
        total += x[at + 32 * part + lane];
        y[at + 32 * part + lane] = total;
    }
}
