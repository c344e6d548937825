// y = silu(gate x) * (up x). Both matrices pass through one queue and share each piece of x, and their sums meet in
// UB, so neither projection is written to global memory.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t ROWS = 16, COLS = 256, LANES = 64;

class KernelGateUpSilu {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR gate, GM_ADDR up, GM_ADDR y, uint32_t rows, uint32_t n) {
        height = rows;
        width = n;
        xGm.SetGlobalBuffer((__gm__ float *)x, n);
        gateGm.SetGlobalBuffer((__gm__ half *)gate);
        upGm.SetGlobalBuffer((__gm__ half *)up);
        yGm.SetGlobalBuffer((__gm__ float *)y, rows);
        pipe.InitBuffer(xQueue, 2, COLS * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, ROWS * COLS * sizeof(half));
        pipe.InitBuffer(yQueue, 2, ROWS * sizeof(float));
        pipe.InitBuffer(wideBuf, ROWS * COLS * sizeof(float));
        pipe.InitBuffer(gateBuf, ROWS * LANES * sizeof(float));
        pipe.InitBuffer(upBuf, ROWS * LANES * sizeof(float));
        pipe.InitBuffer(openingBuf, ROWS * sizeof(float));
        pipe.InitBuffer(divisorBuf, ROWS * sizeof(float));
    }

    __aicore__ inline void Process() {
        LocalTensor<float> gate = gateBuf.Get<float>(), up = upBuf.Get<float>();
        for (uint32_t row = GetBlockIdx() * ROWS; row < height; row += GetBlockNum() * ROWS) {
            const uint32_t rows = height - row < ROWS ? height - row : ROWS;
            Duplicate(gate, 0.0f, ROWS * LANES);
            Duplicate(up, 0.0f, ROWS * LANES);
            for (uint32_t col = 0; col < width; col += COLS) {
                const uint32_t cols = width - col < COLS ? width - col : COLS;
                const uint64_t offset = static_cast<uint64_t>(row) * width + col;
                LocalTensor<float> x = xQueue.AllocTensor<float>();
                DataCopy(x, xGm[col], cols);
                xQueue.EnQue(x);
                x = xQueue.DeQue<float>();
                Accumulate(gate, gateGm[offset], x, rows, cols);
                Accumulate(up, upGm[offset], x, rows, cols);
                xQueue.FreeTensor(x);
            }
            Finish(gate, up, row, rows);
        }
    }

private:
    // Adds a tile's products into 64 partial sums for each row.
    __aicore__ inline void Accumulate(const LocalTensor<float> &partial, const GlobalTensor<half> &source,
                                      const LocalTensor<float> &x, uint32_t rows, uint32_t cols) {
        LocalTensor<half> weight = weightQueue.AllocTensor<half>();
        const DataCopyExtParams block{static_cast<uint16_t>(rows), static_cast<uint32_t>(cols * sizeof(half)),
                                      static_cast<uint32_t>((width - cols) * sizeof(half)), (COLS - cols) / 16, 0};
        DataCopyPad(weight, source, block, DataCopyPadExtParams<half>{false, 0, 0, 0});
        weightQueue.EnQue(weight);

        weight = weightQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>();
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
    }

    __aicore__ inline void Finish(const LocalTensor<float> &gate, const LocalTensor<float> &up, uint32_t row,
                                  uint32_t rows) {
        LocalTensor<float> y = yQueue.AllocTensor<float>();
        LocalTensor<float> opening = openingBuf.Get<float>(), divisor = divisorBuf.Get<float>();
        WholeReduceSum(opening, gate, LANES, ROWS, 1, 1, LANES / 8);
        WholeReduceSum(y, up, LANES, ROWS, 1, 1, LANES / 8);
        PipeBarrier<PIPE_V>();
        Muls(divisor, opening, -1.0f, ROWS);
        PipeBarrier<PIPE_V>();
        Exp(divisor, divisor, ROWS);
        PipeBarrier<PIPE_V>();
        Adds(divisor, divisor, 1.0f, ROWS);
        PipeBarrier<PIPE_V>();
        Div(opening, opening, divisor, ROWS);
        PipeBarrier<PIPE_V>();
        Mul(y, y, opening, ROWS);
        yQueue.EnQue(y);

        y = yQueue.DeQue<float>();
        DataCopyPad(yGm[row], y, DataCopyExtParams{1, static_cast<uint32_t>(rows * sizeof(float)), 0, 0, 0});
        yQueue.FreeTensor(y);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, gateBuf, upBuf, openingBuf, divisorBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> gateGm, upGm;
    uint32_t height, width;
};

extern "C" __global__ __aicore__ void gate_up_silu(GM_ADDR x, GM_ADDR gate, GM_ADDR up, GM_ADDR y, uint32_t rows,
                                                   uint32_t n) {
    KernelGateUpSilu op;
    op.Init(x, gate, up, y, rows, n);
    op.Process();
}
