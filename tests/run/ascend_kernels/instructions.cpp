// Each case leaves an instruction's result in y. All three buffers hold 1,024 words, of whatever type a case wants.
#include "kernel_operator.h"
using namespace AscendC;

static_assert(NumericLimits<int16_t>::Lowest() == -32768 && NumericLimits<uint32_t>::Max() == 4294967295u);
static_assert(NumericLimits<half>::Lowest() == -65504 && NumericLimits<bfloat16_t>::Max().bits == 0x7F7F);

template <class T, class U>
__aicore__ inline void Convert(TBuf<> &to, TBuf<> &from, uint32_t mode) {
    Cast(to.Get<T>(), from.Get<U>(), static_cast<RoundMode>(mode), 256);
}

extern "C" __global__ __aicore__ void instruction(GM_ADDR p, GM_ADDR q, GM_ADDR y, uint32_t which, uint32_t mode) {
    GlobalTensor<float> pGm, qGm, yGm;
    pGm.SetGlobalBuffer((__gm__ float *)p);
    qGm.SetGlobalBuffer((__gm__ float *)q);
    yGm.SetGlobalBuffer((__gm__ float *)y);
    TPipe pipe;
    TBuf<> A, B, C, W;
    pipe.InitBuffer(A, 4096), pipe.InitBuffer(B, 4096), pipe.InitBuffer(C, 4096), pipe.InitBuffer(W, 4096);
    LocalTensor<float> a = A.Get<float>(), b = B.Get<float>(), c = C.Get<float>(), w = W.Get<float>();
    LocalTensor<half> ah = A.Get<half>(), bh = B.Get<half>(), ch = C.Get<half>();
    LocalTensor<int32_t> ai = A.Get<int32_t>(), bi = B.Get<int32_t>(), ci = C.Get<int32_t>();
    LocalTensor<uint8_t> bits = W.Get<uint8_t>();
    DataCopy(a, pGm, 1024), DataCopy(b, qGm, 1024), DataCopy(c, yGm, 1024);
    PipeBarrier<PIPE_ALL>();
    const uint64_t evens[2] = {0x5555555555555555, 0};
    const uint32_t column[2] = {5, 1}, row[2] = {1, 24}, table[2] = {5, 24};
    uint64_t kept = 0;
    switch (which) {
    case 0: Sub(c, a, b, 100); break;
    case 1: Div(ch, ah, bh, 200); break;
    case 2: Mul(ci, ai, bi, 70); break;
    case 3: Add(c, a, b, 40, 3, {1, 2, 0, 8, 16, 1}); break;
    case 4: Muls(c, a, 3.0f, evens, 2, {}); break;
    case 5: SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(130); Max<float, false>(c, a, b, MASK_PLACEHOLDER, 1, {}); break;
    case 6: Axpy(c, ah, half(2), 100); break;
    case 7: FusedMulAdd(c, a, b, 100); break;
    case 8: ShiftRight(ci, ai, 3, 100); break;
    case 9: And(C.Get<uint16_t>(), A.Get<uint16_t>(), B.Get<uint16_t>(), 200); break;
    case 10: Compare(C.Get<uint8_t>(), a, b, static_cast<CMPMODE>(mode), 128); break;
    case 11: Compare(bits, a, b, CMPMODE::LT, 256); Select(c, bits, a, 7.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 200); break;
    case 12: Compare(bits, a, b, CMPMODE::LT, 64); Select(c, bits, a, b, SELMODE::VSEL_CMPMASK_SPR, 128); break;
    case 13: Brcb(c, a, 2, {1, 8}); break;
    case 14: ArithProgression(W.Get<int32_t>(), 400, -12, 30); Gather(c, a, W.Get<uint32_t>(), 4, 30); break;
    case 15: GatherMask(c, a, 2, false, 0, {1, 2, 8, 8}, kept); c.SetValue(64, kept); break;
    case 16: Transpose(ch, ah); break;
    case 17: Copy(c, a, 64, 2, {1, 0, 8, 1}); break;
    case 18: ReduceSum(c, a, w, 1000); ReduceMin(c[2], a, w, 1000, true); break;
    case 19: WholeReduceMax(c, a, 50, 4, 1, 1, 8); break;
    case 20: WholeReduceSum(c, a, 24, 5, 2, 1, 3); break;
    case 21: BlockReduceMin(c, a, 2, 64, 1, 1, 8); break;
    case 22: PairReduceSum(c, a, 2, 64, 1, 1, 8); break;
    case 23: Tanh(c, a, bits, 100); Sigmoid(c[104], a, 100); Power(c[208], 2.0f, a, 100); break;
    case 24: CumSum(c, w, a, CumSumInfo{3, 16}); break;
    case 25: Broadcast<float, 2, 1>(c, a, table, column); Broadcast<float, 2, 0>(c[120], a, table, row); break;
    case 26: DataCopy(c, pGm, {3, 2, 1, 0}); DataCopy(c[48], pGm, 15); break;
    case 27: DataCopyPad(c, pGm[1], {2, 12, 8, 1, 0}, {true, 2, 1, 9.0f}); break;
    case 28: DataCopyPad(yGm[3], a, {3, 36, 1, 4, 0}); return;
    case 29: SetAtomicAdd<float>(); DataCopy(yGm, a, 8); SetAtomicMax<float>(); DataCopy(yGm[8], a, 8); SetAtomicNone(); return;
    case 30: Convert<int32_t, float>(C, A, mode); break;
    case 31: Convert<half, float>(C, A, mode); break;
    case 32: Convert<bfloat16_t, float>(C, A, mode); break;
    case 33: Convert<int8_t, half>(C, A, mode); break;
    case 34: Convert<half, int4b_t>(C, A, mode); break;
    case 35: Convert<float, int32_t>(C, A, mode); break;
    case 36: {
        LocalTensor<float> to[16], from[16];
        for (int k = 0; k < 16; k++) to[k] = c[8 * k], from[k] = a[8 * k];
        TransDataTo5HD(to, from, {});
        break;
    }
    case 37: ReduceMax<float, Pattern::Reduce::RA>(c, a, bits, table, true); break;
    }
    PipeBarrier<PIPE_ALL>();
    DataCopy(yGm, c, 1024);
}

// y = a times the transpose of b, in one tile. With `turns`, b comes transposed.
template <class T, class Sum>
__global__ __aicore__ void product(GM_ADDR a, GM_ADDR b, GM_ADDR y, uint32_t m, uint32_t n, uint32_t k, bool turns) {
    constexpr uint32_t WIDTH = 32 / sizeof(T);
    GlobalTensor<T> aGm, bGm;
    GlobalTensor<Sum> yGm;
    aGm.SetGlobalBuffer((__gm__ T *)a), bGm.SetGlobalBuffer((__gm__ T *)b), yGm.SetGlobalBuffer((__gm__ Sum *)y);
    LocalMemAllocator<Hardware::L1> l1;
    const LocalTensor<T> a1 = l1.Alloc<T, 8192>(), b1 = l1.Alloc<T, 8192>();
    const LocalTensor<T> a2(TPosition::A2, 0, 8192), b2(TPosition::B2, 0, 8192);
    const LocalTensor<Sum> c(TPosition::CO1, 0, 8192);
    const uint32_t rows = DivCeil(m, 16), columns = DivCeil(n, 16), depth = DivCeil(k, WIDTH);
    m == 1 ? DataCopy(a1, aGm, k) : DataCopy(a1, aGm, Nd2NzParams{1, m, k, 0, k, rows * 16, 1, 0});
    turns ? DataCopy(b1, bGm, {1, k, n, 0, n, depth * 16, 1, 0}) : DataCopy(b1, bGm, {1, n, k, 0, k, columns * 16, 1, 0});
    PipeBarrier<PIPE_ALL>();
    for (uint32_t i = 0; i < rows; i++) LoadData(a2[i * depth * 16 * WIDTH], a1, {i, depth, rows, 0, 0, false, 0});
    if (!turns) LoadData(b2, b1, {0, depth * columns, 1, 0, 0, false, 0});
    for (uint32_t i = 0; turns && i < depth; i++) LoadData(b2[i * columns * 256], b1, {i, columns, depth, 0, 0, true, 0});
    PipeBarrier<PIPE_ALL>();
    Mmad(c, a2, b2, {m, n, k, 0, false, true});
    PipeBarrier<PIPE_ALL>();
    Fixpipe(yGm, c, {n, m, rows * 16, n, false});
}
