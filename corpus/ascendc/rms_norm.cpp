// y[row] = x[row] / rms(x[row]) * weight. A core takes a row at a time, and streams it twice so that any length fits.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 2048;

class KernelRmsNorm {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n, float eps) {
        rowCount = rows;
        width = n;
        epsilon = eps;
        xGm.SetGlobalBuffer((__gm__ float *)x);
        weightGm.SetGlobalBuffer((__gm__ half *)weight, n);
        yGm.SetGlobalBuffer((__gm__ float *)y);
        pipe.InitBuffer(xQueue, 2, TILE * sizeof(float));
        pipe.InitBuffer(weightQueue, 2, TILE * sizeof(half));
        pipe.InitBuffer(yQueue, 2, TILE * sizeof(float));
        pipe.InitBuffer(wideBuf, TILE * sizeof(float));
        pipe.InitBuffer(workBuf, TILE * sizeof(float));
        pipe.InitBuffer(sumBuf, 32);
    }

    __aicore__ inline void Process() {
        for (uint32_t row = GetBlockIdx(); row < rowCount; row += GetBlockNum()) {
            const uint64_t start = static_cast<uint64_t>(row) * width;
            const float mean = SumOfSquares(start) / static_cast<float>(static_cast<int32_t>(width));
            Scale(start, 1.0f / sqrt(mean + epsilon));
        }
    }

private:
    template <typename T>
    __aicore__ inline void CopyIn(TQue<TPosition::VECIN, 1> &queue, const GlobalTensor<T> &source, uint32_t count) {
        LocalTensor<T> local = queue.AllocTensor<T>();
        const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
        DataCopyPad(local, source, span, DataCopyPadExtParams<T>{false, 0, 0, 0});
        queue.EnQue(local);
    }

    // Squares pile up lane by lane, so that a row needs one reduction and one wait for the scalar unit.
    __aicore__ inline float SumOfSquares(uint64_t start) {
        LocalTensor<float> squares = wideBuf.Get<float>();
        LocalTensor<float> sum = sumBuf.Get<float>();
        Duplicate(squares, 0.0f, TILE);
        for (uint32_t col = 0; col < width; col += TILE) {
            const uint32_t count = width - col < TILE ? width - col : TILE;
            CopyIn(xQueue, xGm[start + col], count);
            LocalTensor<float> x = xQueue.DeQue<float>();
            PipeBarrier<PIPE_V>();
            MulAddDst(squares, x, x, count);
            xQueue.FreeTensor(x);
        }
        PipeBarrier<PIPE_V>();
        ReduceSum(sum, squares, workBuf.Get<float>(), TILE);
        const TEventID summed = pipe.FetchEventID(HardEvent::V_S);
        SetFlag<HardEvent::V_S>(summed);
        WaitFlag<HardEvent::V_S>(summed);
        return sum.GetValue(0);
    }

    __aicore__ inline void Scale(uint64_t start, float scale) {
        LocalTensor<float> gain = wideBuf.Get<float>();
        for (uint32_t col = 0; col < width; col += TILE) {
            const uint32_t count = width - col < TILE ? width - col : TILE;
            CopyIn(xQueue, xGm[start + col], count);
            CopyIn(weightQueue, weightGm[col], count);

            LocalTensor<float> x = xQueue.DeQue<float>();
            LocalTensor<half> weight = weightQueue.DeQue<half>();
            LocalTensor<float> y = yQueue.AllocTensor<float>();
            Cast(gain, weight, RoundMode::CAST_NONE, count);
            Muls(y, x, scale, count);
            PipeBarrier<PIPE_V>();
            Mul(y, y, gain, count);
            PipeBarrier<PIPE_V>();
            yQueue.EnQue(y);
            xQueue.FreeTensor(x);
            weightQueue.FreeTensor(weight);

            y = yQueue.DeQue<float>();
            const DataCopyExtParams span{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
            DataCopyPad(yGm[start + col], y, span);
            yQueue.FreeTensor(y);
        }
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, weightQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, workBuf, sumBuf;
    GlobalTensor<float> xGm, yGm;
    GlobalTensor<half> weightGm;
    uint32_t rowCount, width;
    float epsilon;
};

extern "C" __global__ __aicore__ void rms_norm(GM_ADDR x, GM_ADDR weight, GM_ADDR y, uint32_t rows, uint32_t n,
                                               float eps) {
    KernelRmsNorm op;
    op.Init(x, weight, y, rows, n, eps);
    op.Process();
}
