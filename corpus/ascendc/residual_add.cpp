// hidden += delta. No two tiles share an element, so the update in place needs no order beyond the queues'.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 2048;

class KernelResidualAdd {
public:
    __aicore__ inline void Init(GM_ADDR hidden, GM_ADDR delta, uint32_t n, TPipe *pipe) {
        total = n;
        hiddenGm.SetGlobalBuffer((__gm__ float *)hidden, n);
        deltaGm.SetGlobalBuffer((__gm__ float *)delta, n);
        pipe->InitBuffer(hiddenQueue, 2, TILE * sizeof(float));
        pipe->InitBuffer(deltaQueue, 2, TILE * sizeof(float));
        pipe->InitBuffer(sumQueue, 2, TILE * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t offset = GetBlockIdx() * TILE; offset < total; offset += GetBlockNum() * TILE) {
            const uint32_t count = total - offset < TILE ? total - offset : TILE;
            const DataCopyParams span{1, static_cast<uint16_t>(count * sizeof(float)), 0, 0};
            Fetch(hiddenQueue, hiddenGm[offset], span);
            Fetch(deltaQueue, deltaGm[offset], span);

            LocalTensor<float> hidden = hiddenQueue.DeQue<float>();
            LocalTensor<float> delta = deltaQueue.DeQue<float>();
            LocalTensor<float> sum = sumQueue.AllocTensor<float>();
            Add(sum, hidden, delta, count);
            sumQueue.EnQue(sum);
            hiddenQueue.FreeTensor(hidden);
            deltaQueue.FreeTensor(delta);

            sum = sumQueue.DeQue<float>();
            DataCopyPad(hiddenGm[offset], sum, span);
            sumQueue.FreeTensor(sum);
        }
    }

private:
    using InQueue = TQue<TPosition::VECIN, 1>;

    __aicore__ inline void Fetch(InQueue &queue, const GlobalTensor<float> &source, const DataCopyParams &span) {
        LocalTensor<float> local = queue.AllocTensor<float>();
        DataCopyPad(local, source, span, DataCopyPadParams{false, 0, 0, 0});
        queue.EnQue(local);
    }

    InQueue hiddenQueue, deltaQueue;
    TQue<TPosition::VECOUT, 1> sumQueue;
    GlobalTensor<float> hiddenGm, deltaGm;
    uint32_t total;
};

extern "C" __global__ __aicore__ void residual_add(GM_ADDR hidden, GM_ADDR delta, uint32_t n) {
    TPipe pipe;
    KernelResidualAdd op;
    op.Init(hidden, delta, n, &pipe);
    op.Process();
}
