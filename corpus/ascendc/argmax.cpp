// The position of each row's first largest logit. The vector unit finds each tile's; the scalar unit keeps the best.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 4096;

class KernelArgmax {
public:
    __aicore__ inline void Init(GM_ADDR logits, GM_ADDR ids, uint32_t rows, uint32_t vocab) {
        rowCount = rows;
        width = vocab;
        logitsGm.SetGlobalBuffer((__gm__ float *)logits);
        idsGm.SetGlobalBuffer((__gm__ int32_t *)ids, rows);
        pipe.InitBuffer(inQueue, 2, TILE * sizeof(float));
        pipe.InitBuffer(outQueue, 2, 32);
        pipe.InitBuffer(workBuf, TILE * sizeof(float));
        pipe.InitBuffer(peakBuf, 32);
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx(); row < rowCount; row += GetBlockNum()) {
            float best = 0.0f;
            int32_t bestId = 0;
            for (uint32_t col = 0; col < width; col += TILE) {
                const uint32_t count = width - col < TILE ? width - col : TILE;
                CopyIn(static_cast<uint64_t>(row) * width + col, count);
                LocalTensor<float> peak = FindPeak(count);
                const float value = peak.GetValue(0);
                const int32_t position = peak.ReinterpretCast<int32_t>().GetValue(1);
                if (col == 0 || value > best) {
                    best = value;
                    bestId = col + position;
                }
            }
            CopyOut(row, bestId);
        }
    }

private:
    __aicore__ inline void CopyIn(uint64_t offset, uint32_t count) {
        LocalTensor<float> in = inQueue.AllocTensor<float>();
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
        DataCopyPad(in, logitsGm[offset], span, DataCopyPadExtParams<float>{false, 0, 0, 0});
        inQueue.EnQue(in);
    }

    // Gives the tile's maximum, and after it the bits of its index.
    __aicore__ inline LocalTensor<float> FindPeak(uint32_t count) {
        LocalTensor<float> in = inQueue.DeQue<float>();
        LocalTensor<float> peak = peakBuf.Get<float>();
        ReduceMax(peak, in, workBuf.Get<float>(), count, true);
        inQueue.FreeTensor(in);
        const TEventID found = pipe.FetchEventID(HardEvent::V_S);
        SetFlag<HardEvent::V_S>(found);
        WaitFlag<HardEvent::V_S>(found);
        return peak;
    }

    // A copy, because scalar stores from several cores to one cache line would overwrite each other.
    __aicore__ inline void CopyOut(uint32_t row, int32_t id) {
        LocalTensor<int32_t> out = outQueue.AllocTensor<int32_t>();
        Duplicate(out, id, 1);
        outQueue.EnQue(out);
        out = outQueue.DeQue<int32_t>();
        DataCopyPad(idsGm[row], out, DataCopyExtParams{1, sizeof(int32_t), 0, 0, 0});
        outQueue.FreeTensor(out);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> inQueue;
    TQue<TPosition::VECOUT, 1> outQueue;
    TBuf<TPosition::VECCALC> workBuf, peakBuf;
    GlobalTensor<float> logitsGm;
    GlobalTensor<int32_t> idsGm;
    uint32_t rowCount, width;
};

extern "C" __global__ __aicore__ void argmax(GM_ADDR logits, GM_ADDR ids, uint32_t rows, uint32_t vocab) {
    KernelArgmax op;
    op.Init(logits, ids, rows, vocab);
    op.Process();
}
