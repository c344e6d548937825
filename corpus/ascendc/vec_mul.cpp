// y = a * b. Tiles are dealt to the cores in turn; whole ones use the aligned copy, and only the last is padded.
#include "kernel_operator.h"

template <typename T, uint32_t TILE>
class KernelVecMul {
public:
    __aicore__ inline KernelVecMul(AscendC::TPipe &pipe, GM_ADDR a, GM_ADDR b, GM_ADDR y) {
        aGm.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(a));
        bGm.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(b));
        yGm.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(y));
        pipe.InitBuffer(inQueue, 2, 2 * TILE * sizeof(T));
        pipe.InitBuffer(outQueue, 2, TILE * sizeof(T));
    }

    __aicore__ inline void Process(uint32_t n) {
        const uint32_t step = AscendC::GetBlockNum() * TILE;
        for (uint32_t offset = AscendC::GetBlockIdx() * TILE; offset < n; offset += step) {
            const uint32_t count = n - offset < TILE ? n - offset : TILE;
            CopyIn(offset, count);
            Compute(count);
            CopyOut(offset, count);
        }
    }

private:
    // Both operands share one queue buffer, and so one flag.
    __aicore__ inline void CopyIn(uint32_t offset, uint32_t count) {
        AscendC::LocalTensor<T> in = inQueue.template AllocTensor<T>();
        if (count == TILE) {
            AscendC::DataCopy(in, aGm[offset], TILE);
            AscendC::DataCopy(in[TILE], bGm[offset], TILE);
        } else {
            const AscendC::DataCopyExtParams tail{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
            const AscendC::DataCopyPadExtParams<T> noPad{false, 0, 0, 0};
            AscendC::DataCopyPad(in, aGm[offset], tail, noPad);
            AscendC::DataCopyPad(in[TILE], bGm[offset], tail, noPad);
        }
        inQueue.EnQue(in);
    }

    __aicore__ inline void Compute(uint32_t count) {
        AscendC::LocalTensor<T> in = inQueue.template DeQue<T>();
        AscendC::LocalTensor<T> out = outQueue.template AllocTensor<T>();
        AscendC::Mul(out, in, in[TILE], count);
        outQueue.EnQue(out);
        inQueue.FreeTensor(in);
    }

    __aicore__ inline void CopyOut(uint32_t offset, uint32_t count) {
        AscendC::LocalTensor<T> out = outQueue.template DeQue<T>();
        if (count == TILE) {
            AscendC::DataCopy(yGm[offset], out, TILE);
        } else {
            const AscendC::DataCopyExtParams tail{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
            AscendC::DataCopyPad(yGm[offset], out, tail);
        }
        outQueue.FreeTensor(out);
    }

    AscendC::TQue<AscendC::TPosition::VECIN, 1> inQueue;
    AscendC::TQue<AscendC::TPosition::VECOUT, 1> outQueue;
    AscendC::GlobalTensor<T> aGm, bGm, yGm;
};

extern "C" __global__ __aicore__ void vec_mul(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t n) {
    AscendC::TPipe pipe;
    KernelVecMul<float, 2048> op(pipe, a, b, y);
    op.Process(n);
}
