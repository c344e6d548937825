// An operator as the vendor's build takes it: its types, its tiling key and its tiling struct come from the host.
#include "kernel_operator.h"
#include "platform/platform_ascendc.h"
using namespace AscendC;

#pragma pack(push, 8)
namespace rows {
constexpr uint32_t WIDTH = 16, BLENDED = 5;

template <typename T> class Reader {
    GlobalTensor<T> source;

public:
    __aicore__ explicit Reader(const GlobalTensor<T> &tensor) : source(tensor) {}
    __aicore__ void Fetch(const LocalTensor<T> &row, uint32_t start) { DataCopy(row, source[start], WIDTH); }
};
}  // namespace rows
#pragma pack(pop)

template <typename T> __aicore__ void blend(GM_ADDR x, GM_ADDR y, uint32_t start, float gain) {
    TPipe pipe;
    TBuf<> first, second;
    pipe.InitBuffer(first, rows::WIDTH * sizeof(T));
    pipe.InitBuffer(second, rows::WIDTH * sizeof(T));
    GlobalTensor<T> in, out;
    in.SetGlobalBuffer((__gm__ T *)x);
    out.SetGlobalBuffer((__gm__ T *)y);
    LocalTensor<T> a = first.Get<T>(), b;
    b = second.Get<T>();
    rows::Reader reader(in);
    reader.Fetch(a, start);
    PipeBarrier<PIPE_ALL>();
    Duplicate(b, (T)gain, rows::WIDTH);
    a = a / b;
    b = a * b;
    a = b - a;
    b = a + b;
    PipeBarrier<PIPE_ALL>();
    DataCopy(out, b, rows::WIDTH);
}

__aicore__ void unpacked(GM_ADDR x, GM_ADDR y, GM_ADDR tiling) {
    GET_TILING_DATA(plan, tiling);
    GET_TILING_DATA_MEMBER(BlendPlan, weights, weights, tiling);
    blend<DTYPE_X>(x, y, plan.start % 8, weights.gains[1]);
}

extern "C" __global__ __aicore__ void blend_rows(GM_ADDR x, GM_ADDR y, GM_ADDR tiling) {
    if (TILING_KEY_IS(rows::BLENDED)) unpacked(x, GetUserWorkspace(y), tiling);
}

template <typename T, int start> __global__ __aicore__ void blend_fixed(GM_ADDR x, GM_ADDR y) {
    blend<T>(x, y, start, 4);
}

void on_the_host(uint8_t *x, uint8_t *y, void *stream) { blend_fixed<half, 3><<<1, nullptr, stream>>>(x, y); }
