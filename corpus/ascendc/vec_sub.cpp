// y = a - b, in the repeat form: whole repeats of 64 lanes, then one masked repeat for what is left.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t LANES = 64;
constexpr uint32_t TILE = 32 * LANES;

extern "C" __global__ __aicore__ void vec_sub(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t n) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    GlobalTensor<float> aGm, bGm, yGm;
    aGm.SetGlobalBuffer((__gm__ float *)a, n);
    bGm.SetGlobalBuffer((__gm__ float *)b, n);
    yGm.SetGlobalBuffer((__gm__ float *)y, n);

    TPipe pipe;
    TQue<TPosition::VECIN, 1> aQueue, bQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    pipe.InitBuffer(aQueue, 2, TILE * sizeof(float));
    pipe.InitBuffer(bQueue, 2, TILE * sizeof(float));
    pipe.InitBuffer(yQueue, 2, TILE * sizeof(float));

    const BinaryRepeatParams dense{1, 1, 1, 8, 8, 8};
    const DataCopyPadExtParams<float> noPad{false, 0, 0, 0};
    const uint32_t tiles = (n + TILE - 1) / TILE;
    for (uint32_t tile = GetBlockIdx(); tile < tiles; tile += GetBlockNum()) {
        const uint32_t offset = tile * TILE;
        const uint32_t count = n - offset < TILE ? n - offset : TILE;
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};

        LocalTensor<float> left = aQueue.AllocTensor<float>();
        LocalTensor<float> right = bQueue.AllocTensor<float>();
        DataCopyPad(left, aGm[offset], span, noPad);
        DataCopyPad(right, bGm[offset], span, noPad);
        aQueue.EnQue(left);
        bQueue.EnQue(right);

        left = aQueue.DeQue<float>();
        right = bQueue.DeQue<float>();
        LocalTensor<float> out = yQueue.AllocTensor<float>();
        const uint32_t repeats = count / LANES, done = repeats * LANES;
        Sub(out, left, right, LANES, repeats, dense);
        if (done < count) {
            Sub(out[done], left[done], right[done], count - done, 1, dense);
        }
        yQueue.EnQue(out);
        aQueue.FreeTensor(left);
        bQueue.FreeTensor(right);

        out = yQueue.DeQue<float>();
        DataCopyPad(yGm[offset], out, span);
        yQueue.FreeTensor(out);
    }
}
