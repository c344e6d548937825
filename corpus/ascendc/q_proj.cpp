// y = weight x + bias. A core takes 16 rows at a time. Each row is a repeat, so one instruction multiplies a strip of
// 64 columns in all of them by the same piece of x; the 64 partial sums of each row are added up at the end.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t ROWS = 16, COLS = 256, LANES = 64;

class KernelQProj {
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
        pipe.InitBuffer(biasQueue, 1, ROWS * sizeof(half));
        pipe.InitBuffer(yQueue, 2, ROWS * sizeof(float));
        pipe.InitBuffer(wideBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(partialBuf, ROWS * LANES * sizeof(float));
        pipe.InitBuffer(shiftBuf, ROWS * sizeof(float));
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx() * ROWS; row < height; row += GetBlockNum() * ROWS) {
            const uint32_t rows = height - row < ROWS ? height - row : ROWS;
            Duplicate(partialBuf.Get<float>(), 0.0f, ROWS * LANES);
            for (uint32_t col = 0; col < width; col += COLS) {
                const uint32_t cols = width - col < COLS ? width - col : COLS;
                CopyIn(row, col, rows, cols);
                Accumulate(rows, cols);
            }
            Finish(row, rows);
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

    __aicore__ inline void Accumulate(uint32_t rows, uint32_t cols) {
        LocalTensor<float> x = xQueue.DeQue<float>();
        LocalTensor<half> weight = weightQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>();
        LocalTensor<float> partial = partialBuf.Get<float>();
        Cast(wide, weight, RoundMode::CAST_NONE, ROWS * COLS);
        weightQueue.FreeTensor(weight);
        for (uint32_t strip = 0; strip < COLS; strip += LANES) {
            if (strip < cols) {
                const uint32_t lanes = cols - strip < LANES ? cols - strip : LANES;
                PipeBarrier<PIPE_V>();
                MulAddDst(partial, wide[strip], x[strip], lanes, rows, {1, 1, 1, LANES / 8, COLS / 8, 0});
            }
        }
        PipeBarrier<PIPE_V>();
        xQueue.FreeTensor(x);
    }

    __aicore__ inline void Finish(uint32_t row, uint32_t rows) {
        LocalTensor<half> bias = biasQueue.AllocTensor<half>();
        DataCopyPad(bias, biasGm[row], DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(half)), 0, 0, 0},
                    DataCopyPadExtParams<half>{false, 0, 0, 0});
        biasQueue.EnQue(bias);

        bias = biasQueue.DeQue<half>();
        LocalTensor<float> y = yQueue.AllocTensor<float>();
        LocalTensor<float> shift = shiftBuf.Get<float>();
        WholeReduceSum(y, partialBuf.Get<float>(), LANES, ROWS, 1, 1, LANES / 8);
        Cast(shift, bias, RoundMode::CAST_NONE, rows);
        PipeBarrier<PIPE_V>();
        Add(y, y, shift, rows);
        yQueue.EnQue(y);
        biasQueue.FreeTensor(bias);

        y = yQueue.DeQue<float>();
        DataCopyPad(yGm[row], y, DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(float)), 0, 0, 0});
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue, biasQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, partialBuf, shiftBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm, biasGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void q_proj(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, uint32_t rows,
                                             uint32_t n) {
    KernelQProj op;
    op.Init(x, weight, bias, y, rows, n);
    op.Process();
}
