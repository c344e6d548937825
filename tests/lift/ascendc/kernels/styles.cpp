// The ways in which kernels are laid out. Each computes y = 2 * x + 1 over n floats, unless it says otherwise.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t TILE = 64;

__aicore__ inline DataCopyExtParams Span(uint32_t count) { return {1, static_cast<uint32_t>(count * 4), 0, 0, 0}; }

template <typename T>
__aicore__ inline void Map(const LocalTensor<T> &to, const LocalTensor<T> &from, uint32_t count) {
    Muls(to, from, T(2), count);
    PipeBarrier<PIPE_V>();
    Adds(to, to, T(1), count);
}

struct MapTiling {
    uint32_t n;
    uint32_t tiles;
};

template <typename T, int32_t DEPTH>
class Stages {
public:
    __aicore__ inline Stages(GM_ADDR x, GM_ADDR y, uint32_t n, TPipe *pipe) : n(n) {
        in.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(x));
        out.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(y));
        pipe->InitBuffer(inQueue, 2, TILE * sizeof(T));
        pipe->InitBuffer(outQueue, 2, TILE * sizeof(T));
    }
    __aicore__ inline void CopyIn(uint32_t tile) {
        auto x = inQueue.template AllocTensor<T>();
        DataCopyPad(x, in[tile * TILE], Span(Count(tile)), {false, 0, 0, 0});
        inQueue.EnQue(x);
    }
    __aicore__ inline void Finish(uint32_t tile);

private:
    __aicore__ inline uint32_t Count(uint32_t tile) const { return (tile + 1) * TILE > n ? n - tile * TILE : TILE; }
    uint32_t n;
    GlobalTensor<T> in, out;
    TQue<QuePosition::VECIN, DEPTH> inQueue;
    TQue<QuePosition::VECOUT, 1> outQueue;
};

template <typename T, int32_t DEPTH>
__aicore__ inline void Stages<T, DEPTH>::Finish(uint32_t tile) {
    auto x = inQueue.template DeQue<T>();
    auto y = outQueue.template AllocTensor<T>();
    Map(y, x, Count(tile));
    inQueue.FreeTensor(x);
    outQueue.template EnQue<T>(y);
    outQueue.template DeQue<T>();
    DataCopyPad(out[tile * TILE], y, Span(Count(tile)));
    outQueue.FreeTensor(y);
}

extern "C" __global__ __aicore__ void registered_tiling(GM_ADDR x, GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {
    REGISTER_TILING_DEFAULT(MapTiling);
    GET_TILING_DATA(data, tiling);
    TPipe pipe;
    Stages<DTYPE_X, 1> op(x, y, data.n, &pipe);
    for (uint32_t tile = GetBlockIdx(); tile < data.tiles; tile += GetBlockNum()) {
        op.CopyIn(tile);
        op.Finish(tile);
    }
}

// The first cores take one tile more than the others.
extern "C" __global__ __aicore__ void uneven_shares(GM_ADDR x, GM_ADDR y, uint32_t n) {
    if ASCEND_IS_AIC {
        return;
    }
    TPipe pipe;
    Stages<float, 1> op(x, y, n, &pipe);
    const uint32_t tiles = (n + TILE - 1) / TILE, core = GetBlockIdx();
    const uint32_t share = tiles / GetBlockNum(), extra = tiles % GetBlockNum();
    const uint32_t first = core * share + (core < extra ? core : extra);
    for (uint32_t i = 0; i < share + (core < extra); i++) {
        op.CopyIn(first + i);
        op.Finish(first + i);
    }
}

extern "C" __global__ __aicore__ void fetches_ahead(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    Stages<float, 2> op(x, y, n, &pipe);
    const uint32_t tiles = (n + TILE - 1) / TILE, step = GetBlockNum();
    if (GetBlockIdx() < tiles) op.CopyIn(GetBlockIdx());
    for (uint32_t tile = GetBlockIdx(); tile < tiles; tile += step) {
        if (tile + step < tiles) op.CopyIn(tile + step);
        op.Finish(tile);
    }
}

extern "C" __global__ __aicore__ void finishes_behind(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    Stages<float, 2> op(x, y, n, &pipe);
    const uint32_t tiles = (n + TILE - 1) / TILE;
    op.CopyIn(0);
    for (uint32_t tile = 1; tile < tiles; tile++) {
        op.CopyIn(tile);
        op.Finish(tile - 1);
    }
    op.Finish(tiles - 1);
}

extern "C" __global__ __aicore__ void one_trip_more(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    Stages<float, 2> op(x, y, n, &pipe);
    const uint32_t tiles = (n + TILE - 1) / TILE;
    for (uint32_t tile = 0; tile <= tiles; tile++) {
        if (tile < tiles) op.CopyIn(tile);
        if (tile > 0) op.Finish(tile - 1);
    }
}

struct Ends {
    __aicore__ inline Ends(GM_ADDR x, GM_ADDR y, uint32_t n) : n(n) {
        in.SetGlobalBuffer((__gm__ float *)x);
        out.SetGlobalBuffer((__gm__ float *)y);
    }
    __aicore__ inline void Load(const LocalTensor<float> &values, uint32_t at, event_t id) {
        DataCopyPad(values, in[at], Span(min(n - at, TILE)), {false, 0, 0, 0});
        SetFlag<HardEvent::MTE2_V>(id);
    }
    __aicore__ inline void Finish(const LocalTensor<float> &values, uint32_t at, event_t id) {
        WaitFlag<HardEvent::MTE2_V>(id);
        Map(values, values, min(n - at, TILE));
        SetFlag<HardEvent::V_MTE3>(id);
        WaitFlag<HardEvent::V_MTE3>(id);
        DataCopyPad(out[at], values, Span(min(n - at, TILE)));
        SetFlag<HardEvent::MTE3_MTE2>(id);
    }
    uint32_t n;
    GlobalTensor<float> in, out;
};

extern "C" __global__ __aicore__ void toggled_buffers(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    TBuf<> ping, pong;
    pipe.InitBuffer(ping, TILE * 4);
    pipe.InitBuffer(pong, TILE * 4);
    Ends ends(x, y, n);
    SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
    SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
    bool first = true;
    for (uint32_t at = GetBlockIdx() * TILE; at < n; at += GetBlockNum() * TILE) {
        const event_t id = first ? EVENT_ID0 : EVENT_ID1;
        const LocalTensor<float> values = first ? ping.Get<float>() : pong.Get<float>();
        WaitFlag<HardEvent::MTE3_MTE2>(id);
        ends.Load(values, at, id);
        ends.Finish(values, at, id);
        first = !first;
    }
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
}

// Waits only for flags that an earlier trip has set.
extern "C" __global__ __aicore__ void halves_by_parity(GM_ADDR x, GM_ADDR y, uint32_t n) {
    const LocalTensor<float> both(TPosition::VECCALC, 256, 2 * TILE);
    Ends ends(x, y, n);
    const uint32_t tiles = (n + TILE - 1) / TILE;
    for (uint32_t i = 0; i < tiles; i++) {
        const event_t id = static_cast<event_t>(i & 1);
        if (i >= 2) WaitFlag<HardEvent::MTE3_MTE2>(id);
        ends.Load(both[(i & 1) * TILE], i * TILE, id);
        ends.Finish(both[(i & 1) * TILE], i * TILE, id);
    }
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
    if (tiles > 1) WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
}

extern "C" __global__ __aicore__ void array_fetched_ahead(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    TBuf<> buffers[2];
    for (int k = 0; k < 2; k++) pipe.InitBuffer(buffers[k], TILE * 4);
    Ends ends(x, y, n);
    const uint32_t tiles = (n + TILE - 1) / TILE;
    SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
    ends.Load(buffers[0].Get<float>(), 0, EVENT_ID0);
    for (uint32_t i = 0; i < tiles; i++) {
        const uint32_t now = i % 2, next = 1 - now;
        if (i + 1 < tiles) {
            WaitFlag<HardEvent::MTE3_MTE2>(next);
            ends.Load(buffers[next].Get<float>(), (i + 1) * TILE, (event_t)next);
        }
        ends.Finish(buffers[now].Get<float>(), i * TILE, (event_t)now);
    }
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
}

extern "C" __global__ __aicore__ void halves_fetched_ahead(GM_ADDR x, GM_ADDR y, uint32_t n) {
    const LocalTensor<float> both(TPosition::VECCALC, 0, 2 * TILE);
    Ends ends(x, y, n);
    const uint32_t tiles = (n + TILE - 1) / TILE;
    SetFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
    ends.Load(both, 0, EVENT_ID0);
    for (uint32_t i = 0; i < tiles; i++) {
        if (i + 1 < tiles) {
            WaitFlag<HardEvent::MTE3_MTE2>((i + 1) & 1);
            ends.Load(both[((i + 1) & 1) * TILE], (i + 1) * TILE, (event_t)((i + 1) & 1));
        }
        ends.Finish(both[(i & 1) * TILE], i * TILE, (event_t)(i & 1));
    }
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID0);
    WaitFlag<HardEvent::MTE3_MTE2>(EVENT_ID1);
}

// Two tensors of one queue are alive at once, and the buffers are as long as the launch says.
extern "C" __global__ __aicore__ void shared_queue(GM_ADDR x, GM_ADDR y, uint32_t n, uint32_t tile) {
    TPipe pipe;
    TQue<TPosition::VECIN, 2> queue;
    TQue<TPosition::VECOUT, 1> results;
    pipe.InitBuffer(queue, 2, tile * 4);
    pipe.InitBuffer(results, 1, tile * 4);
    Ends ends(x, y, n);
    for (uint32_t at = GetBlockIdx() * tile; at < n; at += GetBlockNum() * tile) {
        uint32_t count = tile;
        if (n - at < tile) count = n - at;
        for (int k = 0; k < 2; k++) {
            LocalTensor<float> part = queue.AllocTensor<float>();
            DataCopyPad(part, ends.in[at], Span(count), {false, 0, 0, 0});
            queue.EnQue(part);
        }
        LocalTensor<float> a = queue.DeQue<float>(), b = queue.DeQue<float>(), sum = results.AllocTensor<float>();
        Add(sum, a, b, count);
        Adds(sum, sum, 1.0f, count);
        queue.FreeTensor(b);
        queue.FreeTensor(a);
        results.EnQue(sum);
        sum = results.DeQue<float>();
        DataCopyPad(ends.out[at], sum, Span(count));
        results.FreeTensor(sum);
    }
}

extern "C" __global__ __aicore__ void scalar_loop(GM_ADDR x, GM_ADDR y, uint32_t n) {
    TPipe pipe;
    TBuf<> buffer;
    pipe.InitBuffer(buffer, TILE * 4);
    LocalTensor<float> values = buffer.Get<float>();
    Ends ends(x, y, n);
    for (uint32_t at = GetBlockIdx() * TILE; at < n; at += GetBlockNum() * TILE) {
        const uint32_t count = min(n - at, TILE);
        for (uint32_t i = 0; i < count; i++) values(i) = 2 * ends.in.GetValue(at + i) + 1;
        DataCopyPad(ends.out[at], values, Span(count));
    }
}

// y[t] is the sum of tile t. A core gathers eight sums before it stores them.
extern "C" __global__ __aicore__ void gathered_sums(GM_ADDR x, GM_ADDR y, uint32_t tiles, uint32_t n) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> inQueue;
    TQue<TPosition::VECOUT, 1> outQueue;
    TBuf<> work;
    pipe.InitBuffer(inQueue, 2, TILE * 4);
    pipe.InitBuffer(outQueue, 1, 32);
    pipe.InitBuffer(work, TILE * 4);
    Ends ends(x, y, n);
    for (uint32_t first = GetBlockIdx() * 8; first < tiles; first += GetBlockNum() * 8) {
        const uint32_t rows = min(tiles - first, 8u);
        LocalTensor<float> sums = outQueue.AllocTensor<float>();
        for (uint32_t row = 0; row < rows; row++) {
            float total = 0;
            for (uint32_t at = 0; at < n; at += TILE) {
                LocalTensor<float> values = inQueue.AllocTensor<float>();
                DataCopyPad(values, ends.in[(first + row) * n + at], Span(min(n - at, TILE)), {false, 0, 0, 0});
                inQueue.EnQue(values);
                values = inQueue.DeQue<float>();
                ReduceSum(values, values, work.Get<float>(), min(n - at, TILE));
                total += values.GetValue(0);
                inQueue.FreeTensor(values);
            }
            sums.SetValue(row, total);
        }
        outQueue.EnQue(sums);
        sums = outQueue.DeQue<float>();
        DataCopyPad(ends.out[first], sums, Span(rows));
        outQueue.FreeTensor(sums);
    }
}

// y[i] = x[ids[i]], with the indices staged in UB.
extern "C" __global__ __aicore__ void staged_indices(GM_ADDR x, GM_ADDR ids, GM_ADDR y, uint32_t count) {
    TPipe pipe;
    TBuf<> idBuffer;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> rows;
    pipe.InitBuffer(idBuffer, 32);
    pipe.InitBuffer(rows, 2, TILE * 4);
    Ends ends(x, y, 0);
    GlobalTensor<int32_t> idGm;
    idGm.SetGlobalBuffer((__gm__ int32_t *)ids);
    for (uint32_t first = GetBlockIdx() * 8; first < count; first += GetBlockNum() * 8) {
        const uint32_t here = min(count - first, 8u);
        DataCopyPad(idBuffer.Get<int32_t>(), idGm[first], Span(here), {false, 0, 0, 0});
        for (uint32_t i = 0; i < here; i++) {
            LocalTensor<float> row = rows.AllocTensor<float>();
            DataCopy(row, ends.in[int64_t(idBuffer.Get<int32_t>().GetValue(i)) * TILE], TILE);
            rows.EnQue(row);
            row = rows.DeQue<float>();
            DataCopy(ends.out[(first + i) * TILE], row, TILE);
            rows.FreeTensor(row);
        }
    }
}

void host(uint32_t cores, void *stream, uint8_t *x, uint8_t *y) { scalar_loop<<<cores, nullptr, stream>>>(x, y, 64); }
