// Grouped-query attention for one new token. A core takes a query head at a time and streams its group's cache in
// tiles of 64 positions, with an online softmax. One query gives the cube unit too little to do, so all is vector work.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t DIM = 128, SPAN = 64, LANES = 64;

class KernelAttnGqa {
public:
    __aicore__ inline void Init(GM_ADDR q, GM_ADDR keys, GM_ADDR values, GM_ADDR y, uint32_t length, uint32_t dim) {
        cacheLength = length;
        headDim = dim;
        qGm.SetGlobalBuffer((__gm__ float *)q);
        keysGm.SetGlobalBuffer((__gm__ half *)keys);
        valuesGm.SetGlobalBuffer((__gm__ half *)values);
        yGm.SetGlobalBuffer((__gm__ float *)y);
        pipe.InitBuffer(qQueue, 1, DIM * sizeof(float));
        pipe.InitBuffer(cacheQueue, 2, SPAN * DIM * sizeof(half));
        pipe.InitBuffer(yQueue, 1, DIM * sizeof(float));
        pipe.InitBuffer(wideBuf, SPAN * DIM * sizeof(float));
        pipe.InitBuffer(productBuf, SPAN * LANES * sizeof(float));
        pipe.InitBuffer(scoreBuf, SPAN * sizeof(float));
        pipe.InitBuffer(spreadBuf, SPAN * 32);
        pipe.InitBuffer(statBuf, 32);
        pipe.InitBuffer(fadeBuf, 32);
    }

    __aicore__ inline void Process(uint32_t heads, uint32_t group, float scale) {
        for (uint32_t head = GetBlockIdx(); head < heads; head += GetBlockNum()) {
            LocalTensor<float> query = qQueue.AllocTensor<float>();
            DataCopy(query, qGm[static_cast<uint64_t>(head) * headDim], headDim);
            qQueue.EnQue(query);
            query = qQueue.DeQue<float>();
            LocalTensor<float> sum = yQueue.AllocTensor<float>();
            Duplicate(sum, 0.0f, DIM);

            float peak = -3.0e38f, mass = 0.0f;
            for (uint32_t at = 0; at < cacheLength; at += SPAN) {
                const uint32_t count = cacheLength - at < SPAN ? cacheLength - at : SPAN;
                const uint64_t offset = (static_cast<uint64_t>(head / group) * cacheLength + at) * headDim;
                Score(query, Widen(keysGm[offset], count), count, scale);
                const float fade = Weigh(count, peak, mass);
                Muls(sum, sum, fade, DIM);
                Mix(sum, Widen(valuesGm[offset], count), count);
            }
            qQueue.FreeTensor(query);

            Muls(sum, sum, 1.0f / mass, DIM);
            yQueue.EnQue(sum);
            sum = yQueue.DeQue<float>();
            DataCopy(yGm[static_cast<uint64_t>(head) * headDim], sum, headDim);
            yQueue.FreeTensor(sum);
        }
    }

private:
    // Some positions of the cache as floats, DIM apart.
    __aicore__ inline LocalTensor<float> Widen(const GlobalTensor<half> &source, uint32_t count) {
        LocalTensor<half> tile = cacheQueue.AllocTensor<half>();
        DataCopy(tile, source, DataCopyParams{static_cast<uint16_t>(count), static_cast<uint16_t>(headDim / 16), 0,
                                              static_cast<uint16_t>((DIM - headDim) / 16)});
        cacheQueue.EnQue(tile);
        tile = cacheQueue.DeQue<half>();
        LocalTensor<float> wide = wideBuf.Get<float>();
        Cast(wide, tile, RoundMode::CAST_NONE, count * DIM);
        PipeBarrier<PIPE_V>();
        cacheQueue.FreeTensor(tile);
        return wide;
    }

    __aicore__ inline void Score(const LocalTensor<float> &query, const LocalTensor<float> &keys, uint32_t count,
                                 float scale) {
        const BinaryRepeatParams byKey{1, 1, 1, LANES / 8, DIM / 8, 0};
        const uint32_t first = headDim < LANES ? headDim : LANES;
        LocalTensor<float> product = productBuf.Get<float>(), scores = scoreBuf.Get<float>();
        Mul(product, keys, query, first, count, byKey);
        PipeBarrier<PIPE_V>();
        if (headDim > LANES) {
            MulAddDst(product, keys[LANES], query[LANES], headDim - LANES, count, byKey);
            PipeBarrier<PIPE_V>();
        }
        WholeReduceSum(scores, product, first, count, 1, 1, LANES / 8);
        PipeBarrier<PIPE_V>();
        Muls(scores, scores, scale, count);
        PipeBarrier<PIPE_V>();
    }

    // Turns the scores into weights under the new peak, and gives the factor by which earlier sums shrink.
    __aicore__ inline float Weigh(uint32_t count, float &peak, float &mass) {
        LocalTensor<float> scores = scoreBuf.Get<float>(), stat = statBuf.Get<float>(), fade = fadeBuf.Get<float>();
        WholeReduceMax(stat, scores, count, 1, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);
        WaitForVectors();
        const float top = stat.GetValue(0), higher = top > peak ? top : peak;
        Adds(scores, scores, -higher, count);
        Duplicate(fade, peak - higher, 1);
        PipeBarrier<PIPE_V>();
        Exp(scores, scores, count);
        Exp(fade, fade, 1);
        PipeBarrier<PIPE_V>();
        WholeReduceSum(stat, scores, count, 1, 1, 1, 8);
        WaitForVectors();
        const float factor = fade.GetValue(0);
        mass = mass * factor + stat.GetValue(0);
        peak = higher;
        return factor;
    }

    // Brcb spreads each weight over a block, which a block stride of 0 repeats along its row of values. The rows then
    // fold into the sum, with a repeat stride of 0.
    __aicore__ inline void Mix(const LocalTensor<float> &sum, const LocalTensor<float> &values, uint32_t count) {
        LocalTensor<float> product = productBuf.Get<float>(), spread = spreadBuf.Get<float>();
        Brcb(spread, scoreBuf.Get<float>(), SPAN / 8, {1, 8});
        PipeBarrier<PIPE_V>();
        for (uint32_t strip = 0; strip < DIM; strip += LANES) {
            if (strip < headDim) {
                const uint32_t lanes = headDim - strip < LANES ? headDim - strip : LANES;
                Mul(product, values[strip], spread, lanes, count, {1, 1, 0, LANES / 8, DIM / 8, 1});
                PipeBarrier<PIPE_V>();
                Add(sum[strip], product, sum[strip], lanes, count, {1, 1, 1, 0, LANES / 8, 0});
                PipeBarrier<PIPE_V>();
            }
        }
    }

    __aicore__ inline void WaitForVectors() {
        const TEventID done = pipe.FetchEventID(HardEvent::V_S);
        SetFlag<HardEvent::V_S>(done);
        WaitFlag<HardEvent::V_S>(done);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> qQueue, cacheQueue;
    TQue<TPosition::VECOUT, 1> yQueue;
    TBuf<TPosition::VECCALC> wideBuf, productBuf, scoreBuf, spreadBuf, statBuf, fadeBuf;
    GlobalTensor<float> qGm, yGm;
    GlobalTensor<half> keysGm, valuesGm;
    uint32_t cacheLength, headDim;
};

extern "C" __global__ __aicore__ void attn_gqa(GM_ADDR q, GM_ADDR keys, GM_ADDR values, GM_ADDR y, uint32_t batch,
                                               uint32_t kv_heads, uint32_t group, uint32_t length, uint32_t dim,
                                               float scale) {
    KernelAttnGqa op;
    op.Init(q, keys, values, y, length, dim);
    op.Process(batch * kv_heads * group, group, scale);
}
