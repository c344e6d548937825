// y = a + b. Each queue has one buffer, so a core's copies and its sums take turns. Compare ascendc/vec_add.cpp.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 4096;

extern "C" __global__ __aicore__ void vec_add(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t n) {
    GlobalTensor<float> aGm, bGm, yGm;
    aGm.SetGlobalBuffer((__gm__ float *)a, n);
    bGm.SetGlobalBuffer((__gm__ float *)b, n);
    yGm.SetGlobalBuffer((__gm__ float *)y, n);
    TPipe pipe;
    TQue<TPosition::VECIN, 1> aQueue, bQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    pipe.InitBuffer(aQueue, 1, TILE * sizeof(float));
    pipe.InitBuffer(bQueue, 1, TILE * sizeof(float));
    pipe.InitBuffer(yQueue, 1, TILE * sizeof(float));

    for (uint32_t offset = GetBlockIdx() * TILE; offset < n; offset += GetBlockNum() * TILE) {
        const uint32_t count = n - offset < TILE ? n - offset : TILE;
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
        const DataCopyPadExtParams<float> noPad{false, 0, 0, 0};
        LocalTensor<float> left = aQueue.AllocTensor<float>();
        LocalTensor<float> right = bQueue.AllocTensor<float>();
        DataCopyPad(left, aGm[offset], span, noPad);
        DataCopyPad(right, bGm[offset], span, noPad);
        aQueue.EnQue(left);
        bQueue.EnQue(right);

        left = aQueue.DeQue<float>();
        right = bQueue.DeQue<float>();
        LocalTensor<float> sum = yQueue.AllocTensor<float>();
        Add(sum, left, right, count);
        yQueue.EnQue(sum);
        aQueue.FreeTensor(left);
        bQueue.FreeTensor(right);

        sum = yQueue.DeQue<float>();
        DataCopyPad(yGm[offset], sum, span);
        yQueue.FreeTensor(sum);
    }
}
