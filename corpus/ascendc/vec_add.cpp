// y = a + b. Each core streams one contiguous share of the elements through double-buffered queues.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 4096;
constexpr uint32_t BUFFER_NUM = 2;

class KernelVecAdd {
public:
    __aicore__ inline void Init(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t n) {
        const uint32_t tiles = (n + TILE - 1) / TILE;
        const uint32_t share = (tiles + GetBlockNum() - 1) / GetBlockNum() * TILE;
        begin = GetBlockIdx() * share;
        end = begin + share < n ? begin + share : n;
        aGm.SetGlobalBuffer((__gm__ float *)a, n);
        bGm.SetGlobalBuffer((__gm__ float *)b, n);
        yGm.SetGlobalBuffer((__gm__ float *)y, n);
        pipe.InitBuffer(aQueue, BUFFER_NUM, TILE * sizeof(float));
        pipe.InitBuffer(bQueue, BUFFER_NUM, TILE * sizeof(float));
        pipe.InitBuffer(yQueue, BUFFER_NUM, TILE * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t offset = begin; offset < end; offset += TILE) {
            const uint32_t count = end - offset < TILE ? end - offset : TILE;
            CopyIn(offset, count);
            Compute(count);
            CopyOut(offset, count);
        }
    }

private:
    __aicore__ inline void CopyIn(uint32_t offset, uint32_t count) {
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
        const DataCopyPadExtParams<float> noPad{false, 0, 0, 0};
        LocalTensor<float> a = aQueue.AllocTensor<float>();
        LocalTensor<float> b = bQueue.AllocTensor<float>();
        DataCopyPad(a, aGm[offset], span, noPad);
        DataCopyPad(b, bGm[offset], span, noPad);
        aQueue.EnQue(a);
        bQueue.EnQue(b);
    }

    __aicore__ inline void Compute(uint32_t count) {
        LocalTensor<float> a = aQueue.DeQue<float>();
        LocalTensor<float> b = bQueue.DeQue<float>();
        LocalTensor<float> y = yQueue.AllocTensor<float>();
        Add(y, a, b, count);
        yQueue.EnQue(y);
        aQueue.FreeTensor(a);
        bQueue.FreeTensor(b);
    }

    __aicore__ inline void CopyOut(uint32_t offset, uint32_t count) {
        LocalTensor<float> y = yQueue.DeQue<float>();
        DataCopyPad(yGm[offset], y, DataCopyExtParams{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0});
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> aQueue, bQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    GlobalTensor<float> aGm, bGm, yGm;
    uint32_t begin, end;
};

extern "C" __global__ __aicore__ void vec_add(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t n) {
    KernelVecAdd op;
    op.Init(a, b, y, n);
    op.Process();
}
