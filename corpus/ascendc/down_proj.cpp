// y = weight x, for long rows. A core takes 4 rows at a time in wide tiles, which keeps each burst from global memory
// long. Products pile up lane by lane, and each row is reduced once.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t ROWS = 4, COLS = 1024;

class KernelDownProj {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n) {
        height = rows;
        width = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        weightGm.SetGlobalBuffer((__gm__ half *)weight);
        yGm.SetGlobalBuffer((__gm__ float *)y, rows);
        pipe.InitBuffer(xQueue, 2, COLS * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, ROWS * COLS * sizeof(half));
        pipe.InitBuffer(yQueue, 2, 32);
        pipe.InitBuffer(wideBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(partialBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(workBuf, COLS * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx() * ROWS; row < height; row += GetBlockNum() * ROWS) {
            const uint32_t rows = height - row < ROWS ? height - row : ROWS;
            Duplicate(partialBuf.Get<float>(), 0.0f, ROWS * COLS);
            for (uint32_t col = 0; col < width; col += COLS) {
                const uint32_t cols = width - col < COLS ? width - col : COLS;
                CopyIn(row, col, rows, cols);
                Accumulate(cols);
            }
            CopyOut(row, rows);
        }
    }

private:
    __aicore__ inline void CopyIn(uint32_t row, uint32_t col, uint32_t rows, uint32_t cols) {
        LocalTensor<float> x = xQueue.AllocTensor<float>();
        DataCopy(x, xGm[col], cols);
        xQueue.EnQue(x);
        LocalTensor<half> weight = weightQueue.AllocTensor<half>();
        const DataCopyExtParams block{static_cast<uint16_t>(rows), static_cast<uint32_t>(cols * sizeof(half)),
                                      static_cast<uint32_t>((width - cols) * sizeof(half)), (COLS - cols) / 16, 0};
        DataCopyPad(weight, weightGm[static_cast<uint64_t>(row) * width + col], block,
                    DataCopyPadExtParams<half>{false, 0, 0, 0});
        weightQueue.EnQue(weight);
    }

    __aicore__ inline void Accumulate(uint32_t cols) {
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<half> weight = weightQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>(), partial = partialBuf.Get<float>();
        Cast(wide, weight, RoundMode::CAST_NONE, ROWS * COLS);
        PipeBarrier<PIPE_V>();
        weightQueue.FreeTensor(weight);
        for (uint32_t i = 0; i < ROWS; i++) {
            MulAddDst(partial[i * COLS], wide[i * COLS], x, cols);
        }
        PipeBarrier<PIPE_V>();
        xQueue.FreeTensor(x);
    }

    __aicore__ inline void CopyOut(uint32_t row, uint32_t rows) {
        LocalTensor<float> y = yQueue.AllocTensor<float>();
        LocalTensor<float> partial = partialBuf.Get<float>();
        for (uint32_t i = 0; i < ROWS; i++) {
            ReduceSum(y[i], partial[i * COLS], workBuf.Get<float>(), COLS);
            PipeBarrier<PIPE_V>();
        }
        yQueue.EnQue(y);
        y = yQueue.DeQue<float>();
        DataCopyPad(yGm[row], y, DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(float)), 0, 0, 0});
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, partialBuf, workBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void down_proj(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n) {
    KernelDownProj op;
    op.Init(x, weight, y, rows, n);
    op.Process();
}
