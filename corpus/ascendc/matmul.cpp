// c = a b on the cube unit. Tiles go from global memory to L1 as fractals, on to L0A and L0B, and add up in L0C.
// Rows and columns past the edges hold garbage that Fixpipe leaves behind; only a short last step of k needs zeros.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint16_t BM = 64, BN = 128, BK = 64;
constexpr uint16_t SIDE = 16, FRACTAL = SIDE * SIDE;

class KernelMatmul {
public:
    __aicore__ inline void Init(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m, uint32_t n, uint32_t k) {
        height = m;
        width = n;
        depth = k;
        aGm.SetGlobalBuffer((__gm__ half *)a);
        bGm.SetGlobalBuffer((__gm__ half *)b);
        cGm.SetGlobalBuffer((__gm__ float *)c);
        pipe.InitBuffer(a1Queue, 2, BM * BK * sizeof(half));
        pipe.InitBuffer(b1Queue, 2, BK * BN * sizeof(half));
        pipe.InitBuffer(a2Queue, 2, BM * BK * sizeof(half));
        pipe.InitBuffer(b2Queue, 2, BK * BN * sizeof(half));
        pipe.InitBuffer(cQueue, 2, BM * BN * sizeof(float));
    }

    __aicore__ inline void Process() {
        const uint32_t across = (width + BN - 1) / BN, tiles = (height + BM - 1) / BM * across;
        for (uint32_t tile = GetBlockIdx(); tile < tiles; tile += GetBlockNum()) {
            const uint32_t row = tile / across * BM, col = tile % across * BN;
            const uint16_t rows = height - row < BM ? height - row : BM;
            const uint16_t cols = width - col < BN ? width - col : BN;
            LocalTensor<float> sums = cQueue.AllocTensor<float>();
            for (uint32_t at = 0; at < depth; at += BK) {
                CopyIn(row, col, at, rows, cols);
                Split();
                Compute(sums, at == 0);
            }
            cQueue.EnQue(sums);
            CopyOut(row, col, rows, cols);
        }
    }

private:
    __aicore__ inline void CopyIn(uint32_t row, uint32_t col, uint32_t at, uint16_t rows, uint16_t cols) {
        const uint16_t count = depth - at < BK ? depth - at : BK;
        LocalTensor<half> a = a1Queue.AllocTensor<half>();
        LocalTensor<half> b = b1Queue.AllocTensor<half>();
        if (count < BK) {
            InitConstValue(a, InitConstValueParams<half>{1, BM * BK / SIDE, 0, 0});
            InitConstValue(b, InitConstValueParams<half>{1, BK * BN / SIDE, 0, 0});
            PipeBarrier<PIPE_MTE2>();
        }
        DataCopy(a, aGm[static_cast<uint64_t>(row) * depth + at],
                 Nd2NzParams{1, rows, count, 0, static_cast<uint16_t>(depth), BM, 1, 0});
        DataCopy(b, bGm[static_cast<uint64_t>(at) * width + col],
                 Nd2NzParams{1, count, cols, 0, static_cast<uint16_t>(width), BK, 1, 0});
        a1Queue.EnQue(a);
        b1Queue.EnQue(b);
    }

    // L1 holds fractals column by column. L0A wants them row by row, and L0B the same with each one transposed.
    __aicore__ inline void Split() {
        LocalTensor<half> a1 = a1Queue.DeQue<half>();
        LocalTensor<half> a2 = a2Queue.AllocTensor<half>();
        for (uint16_t i = 0; i < BM / SIDE; i++) {
            LoadData(a2[i * SIDE * BK], a1[i * FRACTAL], LoadData2DParams{0, BK / SIDE, BM / SIDE, 0, 0, false, 0});
        }
        a2Queue.EnQue(a2);
        a1Queue.FreeTensor(a1);

        LocalTensor<half> b1 = b1Queue.DeQue<half>();
        LocalTensor<half> b2 = b2Queue.AllocTensor<half>();
        for (uint16_t i = 0; i < BK / SIDE; i++) {
            LoadData(b2[i * SIDE * BN], b1[i * FRACTAL], LoadData2DParams{0, BN / SIDE, BK / SIDE, 0, 0, true, 0});
        }
        b2Queue.EnQue(b2);
        b1Queue.FreeTensor(b1);
    }

    // A product of 10 fractals or more needs no barrier before the next one adds to it.
    __aicore__ inline void Compute(const LocalTensor<float> &sums, bool isFirst) {
        LocalTensor<half> a = a2Queue.DeQue<half>();
        LocalTensor<half> b = b2Queue.DeQue<half>();
        MmadParams product;
        product.m = BM;
        product.n = BN;
        product.k = BK;
        product.cmatrixInitVal = isFirst;
        Mmad(sums, a, b, product);
        a2Queue.FreeTensor(a);
        b2Queue.FreeTensor(b);
    }

    __aicore__ inline void CopyOut(uint32_t row, uint32_t col, uint16_t rows, uint16_t cols) {
        LocalTensor<float> sums = cQueue.DeQue<float>();
        Fixpipe(cGm[static_cast<uint64_t>(row) * width + col], sums, FixpipeParamsV220{cols, rows, BM, width, false});
        cQueue.FreeTensor(sums);
    }

    TPipe pipe;
    TQue<TPosition::A1, 1> a1Queue;
    TQue<TPosition::B1, 1> b1Queue;
    TQue<TPosition::A2, 1> a2Queue;
    TQue<TPosition::B2, 1> b2Queue;
    TQue<TPosition::CO1, 1> cQueue;
    GlobalTensor<half> aGm, bGm;
    GlobalTensor<float> cGm;
    uint32_t height, width, depth;
};

extern "C" __global__ __aicore__ void matmul(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m, uint32_t n, uint32_t k) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
    KernelMatmul op;
    op.Init(a, b, c, m, n, k);
    op.Process();
}
