// Rotary embedding, with each head's two halves paired. A core takes a token at a time. A head is one repeat, and a
// repeat stride of 0 applies the token's angles to all the heads in a tile.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t PAIRS = 64;
constexpr uint32_t HEADS = 16;
constexpr uint32_t TILE = HEADS * PAIRS;

class KernelRope {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR cosTable, GM_ADDR sinTable, GM_ADDR positions, GM_ADDR y,
                                uint32_t heads, uint32_t pairs) {
        headCount = heads;
        pairCount = pairs;
        xGm.SetGlobalBuffer((__gm__ float *)x);
        cosGm.SetGlobalBuffer((__gm__ float *)cosTable);
        sinGm.SetGlobalBuffer((__gm__ float *)sinTable);
        positionsGm.SetGlobalBuffer((__gm__ int32_t *)positions);
        yGm.SetGlobalBuffer((__gm__ float *)y);
        pipe.InitBuffer(angleQueue, 2, 2 * PAIRS * sizeof(float));
        pipe.InitBuffer(xQueue, 2, 2 * TILE * sizeof(float));
        pipe.InitBuffer(yQueue, 2, 2 * TILE * sizeof(float));
        pipe.InitBuffer(crossBuf, 2 * TILE * sizeof(float));
    }

    __aicore__ inline void Process(uint32_t tokens) {
        for (uint32_t token = GetBlockIdx(); token < tokens; token += GetBlockNum()) {
            const uint64_t tableRow = static_cast<uint64_t>(positionsGm.GetValue(token)) * pairCount;
            for (uint32_t pair = 0; pair < pairCount; pair += PAIRS) {
                const uint32_t lanes = pairCount - pair < PAIRS ? pairCount - pair : PAIRS;
                CopyAngles(tableRow + pair, lanes);
                LocalTensor<float> angles = angleQueue.DeQue<float>();
                for (uint32_t head = 0; head < headCount; head += HEADS) {
                    const uint32_t rows = headCount - head < HEADS ? headCount - head : HEADS;
                    const uint64_t offset = (static_cast<uint64_t>(token) * headCount + head) * 2 * pairCount + pair;
                    CopyIn(offset, rows, lanes);
                    Compute(angles, angles[PAIRS], rows, lanes);
                    CopyOut(offset, rows, lanes);
                }
                angleQueue.FreeTensor(angles);
            }
        }
    }

private:
    // The gaps between heads: in bytes in global memory, and in blocks of 32 B in UB.
    __aicore__ inline uint32_t GlobalGap(uint32_t lanes) const { return (2 * pairCount - lanes) * sizeof(float); }
    __aicore__ inline uint32_t LocalGap(uint32_t lanes) const { return (PAIRS - lanes) / 8; }

    __aicore__ inline void CopyAngles(uint64_t offset, uint32_t lanes) {
        const DataCopyExtParams span{1, static_cast<uint32_t>(lanes * sizeof(float)), 0, 0, 0};
        const DataCopyPadExtParams<float> noPad{false, 0, 0, 0};
        LocalTensor<float> angles = angleQueue.AllocTensor<float>();
        DataCopyPad(angles, cosGm[offset], span, noPad);
        DataCopyPad(angles[PAIRS], sinGm[offset], span, noPad);
        angleQueue.EnQue(angles);
    }

    __aicore__ inline void CopyIn(uint64_t offset, uint32_t rows, uint32_t lanes) {
        const DataCopyExtParams halves{static_cast<uint16_t>(rows), static_cast<uint32_t>(lanes * sizeof(float)),
                                       GlobalGap(lanes), LocalGap(lanes), 0};
        const DataCopyPadExtParams<float> noPad{false, 0, 0, 0};
        LocalTensor<float> x = xQueue.AllocTensor<float>();
        DataCopyPad(x, xGm[offset], halves, noPad);
        DataCopyPad(x[TILE], xGm[offset + pairCount], halves, noPad);
        xQueue.EnQue(x);
    }

    __aicore__ inline void Compute(const LocalTensor<float> &cos, const LocalTensor<float> &sin, uint32_t rows,
                                   uint32_t lanes) {
        const BinaryRepeatParams sharedAngle{1, 1, 1, 8, 8, 0}, dense{1, 1, 1, 8, 8, 8};
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<float> y = yQueue.AllocTensor<float>();
        LocalTensor<float> cross = crossBuf.Get<float>();
        Mul(y, x, cos, lanes, rows, sharedAngle);
        Mul(y[TILE], x[TILE], cos, lanes, rows, sharedAngle);
        Mul(cross, x[TILE], sin, lanes, rows, sharedAngle);
        Mul(cross[TILE], x, sin, lanes, rows, sharedAngle);
        PipeBarrier<PIPE_V>();
        Sub(y, y, cross, lanes, rows, dense);
        Add(y[TILE], y[TILE], cross[TILE], lanes, rows, dense);
        PipeBarrier<PIPE_V>();
        yQueue.EnQue(y);
        xQueue.FreeTensor(x);
    }

    __aicore__ inline void CopyOut(uint64_t offset, uint32_t rows, uint32_t lanes) {
        const DataCopyExtParams halves{static_cast<uint16_t>(rows), static_cast<uint32_t>(lanes * sizeof(float)),
                                       LocalGap(lanes), GlobalGap(lanes), 0};
        LocalTensor<float> y = yQueue.DeQue<float>();
        DataCopyPad(yGm[offset], y, halves);
        DataCopyPad(yGm[offset + pairCount], y[TILE], halves);
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> angleQueue, xQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> crossBuf;
    GlobalTensor<float> xGm, cosGm, sinGm, yGm;
    GlobalTensor<int32_t> positionsGm;
    uint32_t headCount, pairCount;
};

extern "C" __global__ __aicore__ void rope(GM_ADDR x, GM_ADDR cos_table, GM_ADDR sin_table, GM_ADDR positions,
                                           GM_ADDR y, uint32_t tokens, uint32_t heads, uint32_t pairs) {
    KernelRope op;
    op.Init(x, cos_table, sin_table, positions, y, heads, pairs);
    op.Process(tokens);
}
