// One case for each rule of the model. A comment gives the kind of fault at its line; "explicit" marks those that the
// vendor compiler's own synchronisation would mend. A case with no comment is sound.
#include "kernel_operator.h"
using namespace AscendC;

template <HardEvent event>
__aicore__ inline void Order() {
    const TEventID id = GetTPipePtr()->FetchEventID(event);
    SetFlag<event>(id);
    WaitFlag<event>(id);
}

extern "C" __global__ __vector__ void vector_rules(GM_ADDR x, GM_ADDR y, uint32_t rule) {
    GlobalTensor<float> in, all, out;
    in.SetGlobalBuffer((__gm__ float *)x);
    all.SetGlobalBuffer((__gm__ float *)y);
    out = all[GetBlockIdx() * 512];
    TPipe pipe;
    TBuf<> aBuf, bBuf, cBuf, more;
    TQue<TPosition::VECIN, 1> queue, other;
    pipe.InitBuffer(aBuf, 1024);
    pipe.InitBuffer(bBuf, 1024);
    pipe.InitBuffer(cBuf, 1024);
    pipe.InitBuffer(queue, 2, 256);
    LocalTensor<float> a = aBuf.Get<float>(), b = bBuf.Get<float>(), c = cBuf.Get<float>(), t, u;
    const LocalTensor<uint8_t> bits = cBuf.Get<uint8_t>();
    const DataCopyExtParams five{1, 20, 0, 0, 0};
    const auto store = [&](const LocalTensor<float> &from) {
        PipeBarrier<PIPE_ALL>();
        DataCopy(out, from, 8);
    };
    DataCopy(a, in, 256);
    PipeBarrier<PIPE_ALL>();
    switch (rule) {
    case 0: pipe.InitBuffer(more, 188160 - 3584); break;
    case 1: pipe.InitBuffer(more, 188160 - 3584 + 1); break;  // capacity
    case 2: pipe.InitBuffer(other, 7, 32); break;  // capacity
    case 3: for (int k = 0; k < 60; k++) pipe.InitBuffer(more, 32); break;  // capacity
    case 4: Abs(b, a[4], 8); break;  // align
    case 5: DataCopy(b[1], in, 8); break;  // align
    case 6: DataCopyPad(out, a, DataCopyExtParams{1, 6, 0, 0, 0}); break;  // align
    case 7: CompareScalar(bits, a, 0.0f, CMPMODE::LT, 40); break;  // align
    case 8: Abs(b, a, 257); break;  // bounds
    case 9: Abs(b, a, 64, 3, {1, 1, 8, 16}); break;  // bounds
    case 10: DataCopy(b, in[1020], 8); break;  // bounds
    case 11: DataCopyPad(b[248], in, DataCopyExtParams{2, 4, 0, 0, 0}, {}); break;  // bounds
    case 12: aBuf.GetWithOffset<float>(8, 1024); break;  // bounds
    case 13: a.GetValue(256); break;  // bounds
    case 14: Abs(b, a, 64, 255, {1, 1, 0, 0}); break;
    case 15: Abs(b, a, 64, 256, {1, 1, 0, 0}); break;  // capacity
    case 16: Abs(b, a, 65, 1, {}); break;  // capacity
    case 17: Abs(b, a, 64, 1, {0, 1, 8, 8}); break;  // capacity
    case 18: Abs(b, a, 64, 1, {1, 1, 256, 8}); break;  // capacity
    case 19: DataCopyPad(out, a, DataCopyExtParams{4096, 4, 0, 0, 0}); break;  // capacity
    case 20: DataCopyPad(b, in, five, {true, 0, 9, 0.0f}); break;  // capacity
    case 21: Exp(bBuf.Get<int32_t>(), aBuf.Get<int32_t>(), 8); break;  // type
    case 22: Add(bBuf.Get<bfloat16_t>(), aBuf.Get<bfloat16_t>(), aBuf.Get<bfloat16_t>(), 8); break;  // type
    case 23: Cast(bBuf.Get<bfloat16_t>(), a, RoundMode::CAST_NONE, 8); break;  // type
    case 24: Cast(bBuf.Get<int8_t>(), a, RoundMode::CAST_RINT, 8); break;  // type
    case 25: CompareScalar(bits, aBuf.Get<int32_t>(), 0, CMPMODE::LT, 64); break;  // type
    case 26: SetAtomicAdd<half>(); DataCopy(out, a, 8); break;  // type
    case 27: Abs(a[8], a, 64); break;  // race
    case 28: Abs(a[64], a, 128); break;  // race
    case 29: Add(a, a[64], a, 64, 3, {1, 1, 1, 0, 8, 0}); break;
    case 30: Add(a, a, a[64], 64, 3, {1, 1, 1, 0, 0, 8}); break;  // race
    case 31: Sin(a, a, 8); break;  // race
    case 32: DataCopy(out, b, 8); break;  // uninit
    case 33: DataCopyPad(b, in, five, {true, 0, 3, 0.0f}); store(b); break;
    case 34: DataCopyPad(b, in, five, {true, 0, 0, 0.0f}); PipeBarrier<PIPE_ALL>(); DataCopy(out, b, 8); break;  // uninit
    case 35: Muls(c, b, 0.0f, 8); Order<HardEvent::V_MTE3>(); DataCopy(out, c, 8); break;  // uninit
    case 36: Duplicate(bits.ReinterpretCast<uint16_t>(), uint16_t(0), 16); PipeBarrier<PIPE_V>();
             Select(b, bits, b, a, SELMODE::VSEL_TENSOR_TENSOR_MODE, 64); store(b); break;
    case 37: ReduceMax(b, a, a, 256); Order<HardEvent::V_MTE3>(); DataCopy(out, a, 8); break;  // uninit
    case 38: ReduceMax(b, a, c[248], 256, true); break;  // bounds
    case 39: out.SetValue(0, b.GetValue(0)); break;  // uninit
    case 40: b.SetValue(1, b.GetValue(0)); break;
    case 41: Gather(b, a, cBuf.Get<uint32_t>(), 0, 8); break;  // uninit
    case 42: Abs(t, a, 8); break;  // uninit
    case 43: DataCopy(b, in, 8); Abs(c, b, 8); break;  // sync
    case 44: Abs(b, a, 8); DataCopy(out, b, 8); break;  // sync
    case 45: Abs(b, a, 8); DataCopy(a, in, 8); break;  // sync
    case 46: DataCopy(out, a, 8); Abs(a, a, 8); break;  // sync
    case 47: DataCopy(b, in, 8); DataCopy(b, in[8], 8); break;  // sync
    case 48: DataCopy(out, a, 8); DataCopy(out, a[8], 8); break;  // sync
    case 49: DataCopy(out, a, 8); DataCopy(b, out, 8); break;  // sync
    case 50: DataCopy(out, a, 8); Order<HardEvent::MTE3_MTE2>(); DataCopy(b, out, 8); break;
    case 51: SetFlag<HardEvent::MTE2_V>(0); DataCopy(b, in, 8); WaitFlag<HardEvent::MTE2_V>(0); Abs(c, b, 8); break;  // sync
    case 52: DataCopy(b, in, 8); Order<HardEvent::MTE2_V>(); Order<HardEvent::V_MTE3>(); DataCopy(out, b, 8); break;
    case 53: DataCopy(b, in, 8); Order<HardEvent::V_MTE3>(); Order<HardEvent::MTE2_V>(); DataCopy(out, b, 8); break;  // sync
    case 54: Abs(b, a, 8); Abs(c, b, 8); break;  // explicit sync
    case 55: Abs(b, a, 8); Abs(a, c, 8); break;  // explicit sync
    case 56: ReduceSum(b, a, c, 8); b.GetValue(0); break;  // explicit sync
    case 57: a.SetValue(0, 1.0f); Abs(b, a, 8); break;  // explicit sync
    case 58: Abs(b, a, 8); PipeBarrier<PIPE_V>(); CreateVecIndex(b, 0.0f, 8); break;  // explicit sync
    case 59: WholeReduceSum(b, a, 64, 1, 1, 1, 8); WholeReduceSum(b[1], a, 64, 1, 1, 1, 8); break;
    case 60: SetFlag<HardEvent::V_S>(1); break;  // sync
    case 61: WaitFlag<HardEvent::V_S>(1); break;  // sync
    case 62: SetFlag<HardEvent::V_S>(1); SetFlag<HardEvent::V_S>(1); break;  // sync
    case 63: SetFlag<HardEvent::V_S>(8); break;  // sync
    case 64: PipeBarrier<PIPE_S>(); break;  // sync
    case 65: for (int k = 0; k < 9; k++) pipe.AllocEventID<HardEvent::V_S>(); break;  // sync
    case 66: queue.DeQue<float>(); break;  // sync
    case 67: for (int k = 0; k < 3; k++) queue.AllocTensor<float>(); break;  // sync
    case 68: for (int k = 0; k < 2; k++) queue.EnQue(queue.AllocTensor<float>()); break;  // sync
    case 69: queue.EnQue(queue.AllocTensor<float>()); break;  // sync
    case 70: t = queue.AllocTensor<float>(); queue.FreeTensor(t); queue.FreeTensor(t); break;  // sync
    case 71: t = queue.AllocTensor<float>(); queue.FreeTensor(t); Abs(b, t, 8); break;  // sync
    case 72: queue.EnQue(a); break;  // sync
    case 73: t = queue.AllocTensor<float>(); queue.FreeTensor(t); SetFlag<HardEvent::V_MTE2>(EVENT_ID0); break;  // sync
    case 74: all.SetValue(GetBlockIdx(), 1.0f); break;  // race
    case 75: all.SetValue(GetBlockIdx() * 16, 1.0f); break;
    case 76: GetBlockIdx() ? DataCopy(all[8], a, 8) : all.SetValue(0, 1.0f); break;  // race
    case 77: GetBlockIdx() ? all.SetValue(0, 1.0f) : DataCopy(all[8], a, 8); break;  // race
    case 78: DataCopy(all, a[GetBlockIdx() * 8], 8); break;  // race
    case 79: DataCopy(all, a, 8); break;
    case 80: GetBlockIdx() ? DataCopy(all, a, 8) : DataCopy(b, all, 8); break;  // race
    case 81: DataCopyPad(all[GetBlockIdx() * 5], a, five); break;
    case 82: SetAtomicAdd<float>(); DataCopy(all, a[GetBlockIdx() * 8], 8); break;
    case 83: out.SetValue(0, 1.0f); PipeBarrier<PIPE_ALL>(); DataCopy(b, out, 8); break;  // sync
    case 84: out.SetValue(0, 1.0f); DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(out); DataCopy(b, out, 8); break;
    case 85: out.GetValue(8); store(a); PipeBarrier<PIPE_ALL>(); out.GetValue(0); break;  // sync
    case 86: store(a); SyncAll(); DataCopy(b, all[512 - GetBlockIdx() * 512], 8); break;
    case 87: if (GetBlockIdx()) SyncAll(); break;  // sync
    case 88: Mmad(a, a, a, {16, 16, 16, 0, false, true}); break;  // type
    }
}

extern "C" __global__ __cube__ void cube_rules(GM_ADDR x, GM_ADDR y, uint32_t rule) {
    GlobalTensor<half> in;
    GlobalTensor<float> out;
    in.SetGlobalBuffer((__gm__ half *)x);
    out.SetGlobalBuffer((__gm__ float *)y + GetBlockIdx() * 512);
    const LocalTensor<half> staged(TPosition::A1, 0, 4096), a(TPosition::A2, 0, 4096), b(TPosition::B2, 0, 4096);
    const LocalTensor<float> c(TPosition::CO1, 0, 8192);
    const MmadParams start{16, 16, 16, 0, false, true}, add{16, 16, 16, 0, false, false};
    const LoadData2DParams four{0, 4, 1, 0, 0, false, 0};
    const FixpipeParamsV220 tile{16, 16, 16, 16, false};
    DataCopy(staged, in, 1024);
    PipeBarrier<PIPE_ALL>();
    LoadData(a, staged, four);
    LoadData(b, staged, four);
    PipeBarrier<PIPE_ALL>();
    switch (rule) {
    case 0: Mmad(c, a, b, start); PipeBarrier<PIPE_M>(); Mmad(c, a, b, add); PipeBarrier<PIPE_ALL>(); Fixpipe(out, c, tile); break;
    case 1: Mmad(c, a, b, start); Mmad(c, a, b, add); break;  // sync
    case 2: Mmad(c, a, b, {64, 48, 16, 0, false, true}); Mmad(c, a, b, {64, 48, 16, 0, false, false}); break;
    case 3: Mmad(c, a, b, start); Fixpipe(out, c, tile); break;  // sync
    case 4: LoadData(a, staged, four); Mmad(c, a, b, start); break;  // sync
    case 5: DataCopy(staged, in, 256); LoadData(a, staged, four); break;  // sync
    case 6: Mmad(c, a, b, add); PipeBarrier<PIPE_ALL>(); Fixpipe(out, c, tile); break;  // uninit
    case 7: Mmad(c, a, b, {16, 16, 80, 0, false, true}); PipeBarrier<PIPE_ALL>(); Fixpipe(out, c, tile); break;  // uninit
    case 8: Mmad(c[128], a, b, start); break;  // align
    case 9: LoadData(a[16], staged, four); break;  // align
    case 10: Mmad(c, b, a, start); break;  // type
    case 11: Mmad(c.ReinterpretCast<half>(), a, b, start); break;  // type
    case 12: Fixpipe(in, c, tile); break;  // type
    case 13: Mmad(c, a, b, {16, 16, 4096, 0, false, true}); break;  // capacity
    case 14: LocalTensor<half>(TPosition::A2, 512, 32768); break;  // capacity
    case 15: Mmad(c, a, b, {16, 16, 272, 0, false, true}); break;  // bounds
    case 16: staged.GetValue(0); break;  // type
    case 17: DataCopy(staged, in, Nd2NzParams{1, 2, 16, 0, 65536, 16, 1, 0}); break;  // capacity
    }
}

// The first cube core hands a tile to its vector cores.
extern "C" __global__ __mix__(1, 2) void mixed_rules(GM_ADDR x, GM_ADDR y, uint32_t rule) {
    GlobalTensor<float> shared;
    shared.SetGlobalBuffer((__gm__ float *)y + GetBlockIdx() / GetTaskRatio() * 512);
    const LocalTensor<half> a(TPosition::A2, 0, 256), b(TPosition::B2, 0, 256);
    const LocalTensor<float> c(TPosition::CO1, 0, 256), row(TPosition::VECIN, 0, 16);
    const auto produce = [&] {
        InitConstValue(a, {1, 1, 0, half(1)});
        InitConstValue(b, {1, 1, 0, half(2)});
        PipeBarrier<PIPE_ALL>();
        Mmad(c, a, b, {16, 16, 16, 0, false, true});
        PipeBarrier<PIPE_ALL>();
        Fixpipe(shared, c, {16, 16, 16, 16, false});
    };
    const bool cube = g_coreType == AIC;
    switch (rule) {
    case 0: produce(); cube ? CrossCoreSetFlag<2, PIPE_FIX>(3) : CrossCoreWaitFlag(3); DataCopy(row, shared, 16); break;
    case 1: produce(); DataCopy(row, shared, 16); break;  // race
    case 2: produce(); cube ? CrossCoreSetFlag<2, PIPE_M>(3) : CrossCoreWaitFlag(3); DataCopy(row, shared, 16); break;  // race
    case 3: for (int k = 0; k < 15; k++) cube ? CrossCoreSetFlag<2, PIPE_FIX>(3) : CrossCoreWaitFlag(3); break;
    case 4: for (int k = 0; k < 16; k++) cube ? CrossCoreSetFlag<2, PIPE_FIX>(3) : CrossCoreWaitFlag(3); break;  // sync
    case 5: cube ? CrossCoreWaitFlag(3) : CrossCoreSetFlag<2, PIPE_MTE3>(3); break;
    case 6: if (cube) CrossCoreWaitFlag(3); else if (GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_MTE3>(3); break;  // sync
    case 7: if (cube) CrossCoreSetFlag<2, PIPE_FIX>(3); break;  // sync
    case 8: produce(); SyncAll<false>(); DataCopy(row, shared, 16); break;
    }
}
