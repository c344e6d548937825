// y = 2 * (a @ b), for 16 x 16 matrices. Each vector core takes half of the rows of each product, from two slots.
#include "kernel_operator.h"
using namespace AscendC;

constexpr int32_t AREA = 256, HALF = 128, READY = 0, FREE = 2;

__aicore__ inline void Multiply(TPipe &pipe, GM_ADDR a, GM_ADDR b, GlobalTensor<float> slots, int32_t count) {
    GlobalTensor<half> aGm, bGm;
    aGm.SetGlobalBuffer((__gm__ half *)a + GetBlockIdx() * count * AREA);
    bGm.SetGlobalBuffer((__gm__ half *)b);
    TQue<TPosition::A2, 1> leftQueue;
    TQue<TPosition::B2, 1> rightQueue;
    TQue<TPosition::CO1, 1> sumQueue;
    TQue<TPosition::A1, 1> inQueue;
    pipe.InitBuffer(inQueue, 1, 4 * AREA);
    pipe.InitBuffer(leftQueue, 1, 2 * AREA);
    pipe.InitBuffer(rightQueue, 1, 2 * AREA);
    pipe.InitBuffer(sumQueue, 1, 4 * AREA);
    for (int32_t i = 0; i < count; i++) {
        LocalTensor<half> both = inQueue.AllocTensor<half>();
        DataCopy(both, aGm[i * AREA], AREA);
        DataCopy(both[AREA], bGm, AREA);
        inQueue.EnQue(both);
        both = inQueue.DeQue<half>();
        LocalTensor<half> left = leftQueue.AllocTensor<half>(), right = rightQueue.AllocTensor<half>();
        LoadData(left, both, LoadData2DParams{0, 1, 1, 0, 0, false, 0});
        LoadData(right, both[AREA], LoadData2DParams{0, 1, 1, 0, 0, true, 0});
        inQueue.FreeTensor(both);
        leftQueue.EnQue(left);
        rightQueue.EnQue(right);
        left = leftQueue.DeQue<half>();
        right = rightQueue.DeQue<half>();
        LocalTensor<float> sums = sumQueue.AllocTensor<float>();
        Mmad(sums, left, right, MmadParams{16, 16, 16, 0, false, true});
        leftQueue.FreeTensor(left);
        rightQueue.FreeTensor(right);
        sumQueue.EnQue(sums);
        sums = sumQueue.DeQue<float>();
        CrossCoreWaitFlag(FREE);
        Fixpipe(slots[i % 2 * AREA], sums, FixpipeParamsV220{16, 16, 16, 16, false});
        CrossCoreSetFlag<2, PIPE_FIX>(READY);
        sumQueue.FreeTensor(sums);
    }
    CrossCoreWaitFlag(FREE);
    CrossCoreWaitFlag(FREE);
}

__aicore__ inline void Scale(TPipe &pipe, GM_ADDR y, GlobalTensor<float> slots, int32_t count) {
    GlobalTensor<float> yGm;
    yGm.SetGlobalBuffer((__gm__ float *)y + GetBlockIdx() / 2 * count * AREA + GetSubBlockIdx() * HALF);
    TQue<TPosition::VECIN, 1> inQueue;
    TQue<TPosition::VECOUT, 1> outQueue;
    pipe.InitBuffer(inQueue, 1, 4 * HALF);
    pipe.InitBuffer(outQueue, 1, 4 * HALF);
    CrossCoreSetFlag<2, PIPE_MTE2>(FREE);
    CrossCoreSetFlag<2, PIPE_MTE2>(FREE);
    for (int32_t i = 0; i < count; i++) {
        LocalTensor<float> in = inQueue.AllocTensor<float>(), out = outQueue.AllocTensor<float>();
        CrossCoreWaitFlag(READY);
        DataCopy(in, slots[i % 2 * AREA + GetSubBlockIdx() * HALF], HALF);
        CrossCoreSetFlag<2, PIPE_MTE2>(FREE);
        inQueue.EnQue(in);
        in = inQueue.DeQue<float>();
        Muls(out, in, 2.0f, HALF);
        inQueue.FreeTensor(in);
        outQueue.EnQue(out);
        out = outQueue.DeQue<float>();
        DataCopy(yGm[i * AREA], out, HALF);
        outQueue.FreeTensor(out);
    }
}

extern "C" __global__ __mix__(1, 2) void doubled(GM_ADDR a, GM_ADDR b, GM_ADDR y, GM_ADDR workspace, int32_t count) {
    TPipe pipe;
    GlobalTensor<float> slots;
    slots.SetGlobalBuffer((__gm__ float *)workspace + GetBlockIdx() / GetSubBlockNum() * 2 * AREA, 2 * AREA);
    if ASCEND_IS_AIC {
        Multiply(pipe, a, b, slots, count);
    } else {
        Scale(pipe, y, slots, count);
    }
}
