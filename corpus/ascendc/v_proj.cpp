// y = weight x + bias. A core takes 8 rows at a time, starting from their biases. A tile's 512 products in each row
// shrink to 64 by adding within blocks, and to one by adding within a repeat.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t ROWS = 8, COLS = 512, LANES = 64;

class KernelVProj {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, uint32_t rows, uint32_t n) {
        height = rows;
        width = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        weightGm.SetGlobalBuffer((__gm__ half *)weight);
        biasGm.SetGlobalBuffer((__gm__ half *)bias, rows);
        yGm.SetGlobalBuffer((__gm__ float *)y, rows);
        pipe.InitBuffer(xQueue, 2, COLS * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, ROWS * COLS * sizeof(half));
        pipe.InitBuffer(biasQueue, 2, 32);
        pipe.InitBuffer(yQueue, 2, ROWS * sizeof(float));
        pipe.InitBuffer(wideBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(productBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(blockBuf, ROWS * LANES * sizeof(float));
        pipe.InitBuffer(sumBuf, ROWS * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx() * ROWS; row < height; row += GetBlockNum() * ROWS) {
            const uint32_t rows = height - row < ROWS ? height - row : ROWS;
            LocalTensor<float> y = yQueue.AllocTensor<float>();
            StartFromBias(y, row, rows);
            for (uint32_t col = 0; col < width; col += COLS) {
                const uint32_t cols = width - col < COLS ? width - col : COLS;
                CopyIn(row, col, rows, cols);
                Accumulate(y, rows, cols);
            }
            yQueue.EnQue(y);
            y = yQueue.DeQue<float>();
            DataCopyPad(yGm[row], y, DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(float)), 0, 0, 0});
            yQueue.FreeTensor(y);
        }
    }

private:
    __aicore__ inline void StartFromBias(const LocalTensor<float> &y, uint32_t row, uint32_t rows) {
        LocalTensor<half> bias = biasQueue.AllocTensor<half>();
        DataCopyPad(bias, biasGm[row], DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(half)), 0, 0, 0},
                    DataCopyPadExtParams<half>{false, 0, 0, 0});
        biasQueue.EnQue(bias);
        bias = biasQueue.DeQue<half>();
        Cast(y, bias, RoundMode::CAST_NONE, rows);
        biasQueue.FreeTensor(bias);
    }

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

    __aicore__ inline void Accumulate(const LocalTensor<float> &y, uint32_t rows, uint32_t cols) {
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<half> weight = weightQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>(), product = productBuf.Get<float>();
        LocalTensor<float> blocks = blockBuf.Get<float>(), sums = sumBuf.Get<float>();
        Cast(wide, weight, RoundMode::CAST_NONE, ROWS * COLS);
        if (cols < COLS) {
            Duplicate(product, 0.0f, ROWS * COLS);
        }
        PipeBarrier<PIPE_V>();
        weightQueue.FreeTensor(weight);
        for (uint32_t i = 0; i < ROWS; i++) {
            Mul(product[i * COLS], wide[i * COLS], x, cols);
        }
        PipeBarrier<PIPE_V>();
        xQueue.FreeTensor(x);
        BlockReduceSum(blocks, product, ROWS * COLS / LANES, LANES, 1, 1, 8);
        PipeBarrier<PIPE_V>();
        WholeReduceSum(sums, blocks, LANES, ROWS, 1, 1, 8);
        PipeBarrier<PIPE_V>();
        Add(y, y, sums, rows);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue, biasQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, productBuf, blockBuf, sumBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm, biasGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void v_proj(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, uint32_t rows,
                                             uint32_t n) {
    KernelVProj op;
    op.Init(x, weight, bias, y, rows, n);
    op.Process();
}
