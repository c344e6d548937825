// y = weight x + bias, for a matrix with few rows: they are dealt out singly, so that every core has some.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 2048;

class KernelKProj {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, uint32_t rows, uint32_t n) {
        height = rows;
        width = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        weightGm.SetGlobalBuffer((__gm__ half *)weight);
        biasGm.SetGlobalBuffer((__gm__ half *)bias, rows);
        yGm.SetGlobalBuffer((__gm__ float *)y, rows);
        pipe.InitBuffer(xQueue, 2, TILE * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, TILE * sizeof(half));
        pipe.InitBuffer(yQueue, 2, 32);
        pipe.InitBuffer(productBuf, TILE * sizeof(float));
        pipe.InitBuffer(workBuf, TILE * sizeof(float));
        pipe.InitBuffer(sumBuf, 32);
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx(); row < height; row += GetBlockNum()) {
            LocalTensor<float> y = yQueue.AllocTensor<float>();
            Duplicate(y, static_cast<float>(biasGm.GetValue(row)), 1);
            for (uint32_t col = 0; col < width; col += TILE) {
                const uint32_t count = width - col < TILE ? width - col : TILE;
                CopyIn(row, col, count);
                AddDot(y, count);
            }
            yQueue.EnQue(y);
            CopyOut(row);
        }
    }

private:
    __aicore__ inline void CopyIn(uint32_t row, uint32_t col, uint32_t count) {
        LocalTensor<float> x = xQueue.AllocTensor<float>();
        LocalTensor<half> weight = weightQueue.AllocTensor<half>();
        DataCopyPad(x, xGm[col], DataCopyExtParams{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0},
                    DataCopyPadExtParams<float>{false, 0, 0, 0});
        DataCopyPad(weight, weightGm[static_cast<uint64_t>(row) * width + col],
                    DataCopyExtParams{1, static_cast<uint32_t>(count * sizeof(half)), 0, 0, 0},
                    DataCopyPadExtParams<half>{false, 0, 0, 0});
        xQueue.EnQue(x);
        weightQueue.EnQue(weight);
    }

    __aicore__ inline void AddDot(const LocalTensor<float> &y, uint32_t count) {
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<half> weight = weightQueue.DeQue<half>();
        LocalTensor<float> product = productBuf.Get<float>();
        LocalTensor<float> sum = sumBuf.Get<float>();
        Cast(product, weight, RoundMode::CAST_NONE, count);
        PipeBarrier<PIPE_V>();
        Mul(product, product, x, count);
        PipeBarrier<PIPE_V>();
        xQueue.FreeTensor(x);
        weightQueue.FreeTensor(weight);
        ReduceSum(sum, product, workBuf.Get<float>(), count);
        PipeBarrier<PIPE_V>();
        Add(y, y, sum, 1);
    }

    __aicore__ inline void CopyOut(uint32_t row) {
        LocalTensor<float> y = yQueue.DeQue<float>();
        DataCopyPad(yGm[row], y, DataCopyExtParams{1, sizeof(float), 0, 0, 0});
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> productBuf, workBuf, sumBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm, biasGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void k_proj(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, uint32_t rows,
                                             uint32_t n) {
    KernelKProj op;
    op.Init(x, weight, bias, y, rows, n);
    op.Process();
}
