// y = weight x. A core takes 32 rows at a time in tall, narrow tiles: each row of a tile is two repeats wide, and is
// reduced at once into the rows' running totals.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t ROWS = 32, LANES = 64, COLS = 2 * LANES;

class KernelOProj {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n) {
        height = rows;
        width = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        weightGm.SetGlobalBuffer((__gm__ half *)weight);
        yGm.SetGlobalBuffer((__gm__ float *)y, rows);
        pipe.InitBuffer(xQueue, 2, COLS * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, ROWS * COLS * sizeof(half));
        pipe.InitBuffer(yQueue, 2, ROWS * sizeof(float));
        pipe.InitBuffer(wideBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(productBuf, ROWS * LANES * sizeof(float));
        pipe.InitBuffer(sumBuf, ROWS * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx() * ROWS; row < height; row += GetBlockNum() * ROWS) {
            const uint32_t rows = height - row < ROWS ? height - row : ROWS;
            LocalTensor<float> y = yQueue.AllocTensor<float>();
            Duplicate(y, 0.0f, ROWS);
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
        const BinaryRepeatParams byRow{1, 1, 1, LANES / 8, COLS / 8, 0};
        const uint32_t first = cols < LANES ? cols : LANES;
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<half> weight = weightQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>(), product = productBuf.Get<float>(), sums = sumBuf.Get<float>();
        Cast(wide, weight, RoundMode::CAST_NONE, ROWS * COLS);
        PipeBarrier<PIPE_V>();
        weightQueue.FreeTensor(weight);
        Mul(product, wide, x, first, rows, byRow);
        PipeBarrier<PIPE_V>();
        if (cols > LANES) {
            MulAddDst(product, wide[LANES], x[LANES], cols - LANES, rows, byRow);
            PipeBarrier<PIPE_V>();
        }
        xQueue.FreeTensor(x);
        WholeReduceSum(sums, product, first, rows, 1, 1, LANES / 8);
        PipeBarrier<PIPE_V>();
        Add(y, y, sums, rows);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, productBuf, sumBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void o_proj(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n) {
    KernelOProj op;
    op.Init(x, weight, y, rows, n);
    op.Process();
}
