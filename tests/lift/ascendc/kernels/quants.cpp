// Four-bit numbers in groups of 32, with every group's scale after all the numbers; and sums by blocks and pairs.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t GROUP = 32, BATCH = 16;

// The scales gather in UB and leave 16 at a time. The first `rows % cores` cores take one more row.
extern "C" __global__ __aicore__ void pack(GM_ADDR x, GM_ADDR y, uint32_t rows, uint32_t groups) {
    TPipe pipe;
    TBuf<> halfBuf, nibbleBuf, scaleBuf;
    pipe.InitBuffer(halfBuf, GROUP * 2);
    pipe.InitBuffer(nibbleBuf, 32);
    pipe.InitBuffer(scaleBuf, BATCH * 2);
    const uint32_t core = GetBlockIdx(), least = rows / GetBlockNum(), extra = rows % GetBlockNum();
    const uint32_t first = core * least + min(core, extra), last = first + least + (core < extra);
    GlobalTensor<half> in, scalesOut;
    GlobalTensor<int4b_t> out;
    in.SetGlobalBuffer((__gm__ half *)x);
    out.SetGlobalBuffer((__gm__ int4b_t *)y);
    scalesOut.SetGlobalBuffer((__gm__ half *)(y + rows * groups * 16) + first * groups);
    LocalTensor<half> halves = halfBuf.Get<half>(), scales = scaleBuf.Get<half>();
    LocalTensor<int4b_t> nibbles = nibbleBuf.Get<int4b_t>();
    uint32_t held = 0, sent = 0;
    for (uint32_t row = first; row < last; row++) {
        for (uint32_t group = 0; group < groups; group++) {
            DataCopy(halves, in[(row * groups + group) * GROUP], GROUP);
            PipeBarrier<PIPE_ALL>();
            Cast(nibbles, halves, RoundMode::CAST_RINT, GROUP);
            scales.SetValue(held++, halves.GetValue(3));
            PipeBarrier<PIPE_ALL>();
            DataCopyPad(out[(row * groups + group) * GROUP], nibbles, DataCopyExtParams{1, GROUP / 2, 0, 0, 0});
            if (held == BATCH) {
                DataCopy(scalesOut[sent], scales, BATCH);
                sent += BATCH;
                held = 0;
            }
            PipeBarrier<PIPE_ALL>();
        }
    }
    if (held > 0) DataCopyPad(scalesOut[sent], scales, DataCopyExtParams{1, held * 2, 0, 0, 0});
}

// A DataCopy of int4b_t counts bytes, so this one reads 16 more than it uses.
extern "C" __global__ __aicore__ void unpack(GM_ADDR x, GM_ADDR y) {
    TPipe pipe;
    TBuf<> halfBuf, nibbleBuf;
    pipe.InitBuffer(halfBuf, GROUP * 2);
    pipe.InitBuffer(nibbleBuf, 32);
    GlobalTensor<int4b_t> in;
    GlobalTensor<half> out;
    in.SetGlobalBuffer((__gm__ int4b_t *)x);
    out.SetGlobalBuffer((__gm__ half *)y);
    DataCopy(nibbleBuf.Get<int4b_t>(), in[GetBlockIdx() * GROUP], GROUP);
    PipeBarrier<PIPE_ALL>();
    Cast(halfBuf.Get<half>(), nibbleBuf.Get<int4b_t>(), RoundMode::CAST_NONE, GROUP);
    PipeBarrier<PIPE_ALL>();
    DataCopy(out[GetBlockIdx() * GROUP], halfBuf.Get<half>(), GROUP);
}

// y = x @ w for rows of 16, of which there are fewer than 256: whole runs of 64 rows, then the rest.
extern "C" __global__ __aicore__ void short_dots(GM_ADDR x, GM_ADDR w, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    TBuf<> rowBuf, spreadBuf, sumBuf;
    pipe.InitBuffer(rowBuf, 1024 * 4);
    pipe.InitBuffer(spreadBuf, 64 * 4);
    pipe.InitBuffer(sumBuf, 256 * 4);
    GlobalTensor<float> in, weights, out;
    in.SetGlobalBuffer((__gm__ float *)x);
    weights.SetGlobalBuffer((__gm__ float *)w);
    out.SetGlobalBuffer((__gm__ float *)y);
    LocalTensor<float> rows = rowBuf.Get<float>(), spread = spreadBuf.Get<float>(), sums = sumBuf.Get<float>();
    for (int copy = 0; copy < 4; copy++)
        for (int k = 0; k < 16; k++) spread.SetValue(copy * 16 + k, weights.GetValue(k));
    auto add = [&](uint32_t at, uint32_t count) {
        DataCopy(rows, in[at * 16], count * 16);
        PipeBarrier<PIPE_ALL>();
        Mul(rows, rows, spread, 64, count / 4, {1, 1, 1, 8, 8, 0});
        BlockReduceSum(rows, rows, count / 4, 64, 1, 1, 8);
        PairReduceSum(sums[at], rows, (count + 31) / 32, 64, 1, 1, 8);
        PipeBarrier<PIPE_ALL>();
    };
    for (uint32_t run = 0; run < n % 256 / 64; run++) add(run * 64, 64);
    if (n % 64) add(n % 256 / 64 * 64, n % 64);
    DataCopy(out, sums, n % 256);
}
