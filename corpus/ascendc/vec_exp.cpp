// y = exp(x), in place in two buffers that take turns. There are no queues: flags pass each buffer from pipe to pipe.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 4096;

class KernelVecExp {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR y, uint32_t n) {
        total = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        yGm.SetGlobalBuffer((__gm__ float *)y, n);
        pipe.InitBuffer(pingBuf, TILE * sizeof(float));
        pipe.InitBuffer(pongBuf, TILE * sizeof(float));
    }

    __aicore__ inline void Process() {
        SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
        SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
        for (uint32_t offset = GetBlockIdx() * 2 * TILE; offset < total; offset += GetBlockNum() * 2 * TILE) {
            Tile(pingBuf.Get<float>(), EVENT_ID0, offset);
            if (offset + TILE < total) {
                Tile(pongBuf.Get<float>(), EVENT_ID1, offset + TILE);
            }
        }
        WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
        WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
    }

private:
    __aicore__ inline void Tile(const LocalTensor<float> &values, event_t event, uint32_t offset) {
        const uint32_t count = total - offset < TILE ? total - offset : TILE;
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
        WaitFlag<HardEvent::MTE3_MTE2>(event);
        DataCopyPad(values, xGm[offset], span, DataCopyPadExtParams<float>{false, 0, 0, 0});
        SetFlag<HardEvent::MTE2_V>(event);
        WaitFlag<HardEvent::MTE2_V>(event);
        Exp(values, values, count);
        SetFlag<HardEvent::V_MTE3>(event);
        WaitFlag<HardEvent::V_MTE3>(event);
        DataCopyPad(yGm[offset], values, span);
        SetFlag<HardEvent::MTE3_MTE2>(event);
    }

    TPipe pipe;
    TBuf<TPosition::VECCALC> pingBuf, pongBuf;
    GlobalTensor<float> xGm, yGm;
    uint32_t total;
};

extern "C" __global__ __aicore__ void vec_exp(GM_ADDR x, GM_ADDR y, uint32_t n) {
    KernelVecExp op;
    op.Init(x, y, n);
    op.Process();
}
