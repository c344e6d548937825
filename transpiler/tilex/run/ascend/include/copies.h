// Copies between memories, and the cube unit's instructions.
#pragma once
#include "tensors.h"

enum QuantMode_t { NoQuant, F322F16, F322BF16 };

namespace AscendC {

using model::Int;

struct DataCopyParams {
    Int blockCount = 1, blockLen = 0;
    union { Int srcStride = 0, srcGap; };
    union { Int dstStride = 0, dstGap; };
    constexpr DataCopyParams() {}
    constexpr DataCopyParams(Int count, Int length, Int source, Int target)
        : blockCount(count), blockLen(length), srcStride(source), dstStride(target) {}
    model::Blocks blocks() const { return {blockCount, blockLen, srcStride, dstStride}; }
};

struct DataCopyExtParams {
    Int blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
    constexpr DataCopyExtParams() {}
    constexpr DataCopyExtParams(Int count, Int length, Int source, Int target, Int)
        : blockCount(count), blockLen(length), srcStride(source), dstStride(target) {}
    model::Blocks blocks() const { return {blockCount, blockLen, srcStride, dstStride}; }
};

template <class T>
struct DataCopyPadExtParams {
    bool isPad = false;
    Int leftPadding = 0, rightPadding = 0;
    T paddingValue{};
    constexpr DataCopyPadExtParams() {}
    constexpr DataCopyPadExtParams(bool pads, Int left, Int right, T value)
        : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}
    model::Padding padding() const { return {isPad, leftPadding, rightPadding, model::scalar(paddingValue).bits}; }
};
struct DataCopyPadParams : DataCopyPadExtParams<uint64_t> { using DataCopyPadExtParams::DataCopyPadExtParams; };

struct Nd2NzParams {
    Int ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    Int dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
    constexpr Nd2NzParams() {}
    constexpr Nd2NzParams(Int matrices, Int rows, Int columns, Int matrix, Int row, Int to_column, Int to_row,
                          Int to_matrix)
        : ndNum(matrices), nValue(rows), dValue(columns), srcNdMatrixStride(matrix), srcDValue(row),
          dstNzC0Stride(to_column), dstNzNStride(to_row), dstNzMatrixStride(to_matrix) {}
};

#define TILEX_COPY(To, From)                                                                         \
    template <class T> void DataCopy(const To<T>& dst, const From<T>& src, Int count, TILEX_SITE) {  \
        model::copy_count(dst.operand(), src.operand(), count, site);                                \
    }                                                                                                \
    template <class T>                                                                               \
    void DataCopy(const To<T>& dst, const From<T>& src, const DataCopyParams& params, TILEX_SITE) {  \
        model::copy(dst.operand(), src.operand(), params.blocks(), site);                            \
    }
TILEX_COPY(LocalTensor, GlobalTensor)
TILEX_COPY(GlobalTensor, LocalTensor)
TILEX_COPY(LocalTensor, LocalTensor)

// Into the bias table, which holds floats.
inline void DataCopy(const LocalTensor<float>& dst, const LocalTensor<half>& src, const DataCopyParams& params,
                     TILEX_SITE) {
    model::copy(dst.operand(), src.operand(), params.blocks(), site);
}

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params, TILEX_SITE) {
    model::copy_to_fractals(dst.operand(), src.operand(), tilex::bits_as<model::Fractals>(params), site);
}

#define TILEX_COPY_PAD(Params, Pad, is_wide)                                                                         \
    template <class T>                                                                                               \
    void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Params& params, const Pad& pad,    \
                     TILEX_SITE) {                                                                                   \
        model::copy_padded(dst.operand(), src.operand(), params.blocks(), pad.padding(), is_wide, site);             \
    }                                                                                                                \
    template <class T>                                                                                               \
    void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Params& params, TILEX_SITE) {      \
        model::copy_padded(dst.operand(), src.operand(), params.blocks(), {}, is_wide, site);                        \
    }
TILEX_COPY_PAD(DataCopyParams, DataCopyPadParams, false)
TILEX_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<T>, true)

template <class T, TPosition = TPosition::MAX>
void SetPadValue(T value) { model::set_pad_value(model::scalar(value).bits); }
template <class T> void SetAtomicAdd(TILEX_SITE) { model::set_atomic(model::AtomicAdd, model::type_of<T>, site); }
template <class T> void SetAtomicMax(TILEX_SITE) { model::set_atomic(model::AtomicMax, model::type_of<T>, site); }
template <class T> void SetAtomicMin(TILEX_SITE) { model::set_atomic(model::AtomicMin, model::type_of<T>, site); }
template <class T> void SetAtomicType(TILEX_SITE) { model::set_atomic(model::Read, model::type_of<T>, site); }
inline void SetAtomicNone(TILEX_SITE) { model::set_atomic(model::Write, model::F32, site); }
inline void DisableDmaAtomic(TILEX_SITE) { SetAtomicNone(site); }

struct LoadData2DParams {
    Int startIndex = 0, repeatTimes = 0, srcStride = 0, sid = 0, dstGap = 0;
    bool ifTranspose = false;
    Int addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
    Int startIndex = 0, repeatTimes = 0, srcStride = 0, dstGap = 0, dstFracGap = 0, addrMode = 0;
};

template <class T>
void LoadData(const LocalTensor<T>& dst, const model::Tensor<T>& src, const LoadData2DParams& p, TILEX_SITE) {
    model::Load load{p.startIndex, p.repeatTimes, p.srcStride, p.dstGap, 0, p.ifTranspose, false, p.addrMode != 0};
    model::load_fractals(dst.operand(), src.operand(), load, {"LoadData", site});
}

template <class T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2dTransposeParams& p,
                           TILEX_SITE) {
    model::Load load{p.startIndex, p.repeatTimes, p.srcStride, p.dstGap, p.dstFracGap, true, true, p.addrMode != 0};
    model::load_fractals(dst.operand(), src.operand(), load, {"LoadDataWithTranspose", site});
}

template <class T>
struct InitConstValueParams {
    Int repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue{};
};

template <class T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& p, TILEX_SITE) {
    model::fill_fractals(dst.operand(), p.repeatTimes, p.blockNum, p.dstGap, model::scalar(p.initValue).bits, site);
}
template <class T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& p, TILEX_SITE) { InitConstValue(dst, p, site); }

struct MmadParams {
    Int m = 0, n = 0, k = 0, unitFlag = 0;
    bool cmatrixSource = false, cmatrixInitVal = true, isBias = false, kDirectionAlign = false;
    constexpr MmadParams() {}
    constexpr MmadParams(Int m, Int n, Int k, Int unit_flag, bool source, bool from_zero)
        : m(m), n(n), k(k), unitFlag(unit_flag), cmatrixSource(source), cmatrixInitVal(from_zero) {}
    model::Product product() const {
        return {m, n, k, cmatrixInitVal && !isBias, cmatrixSource, kDirectionAlign, unitFlag >= 2};
    }
};

template <class T, class U, class S>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const MmadParams& p, TILEX_SITE) {
    model::multiply(c.operand(), a.operand(), b.operand(), nullptr, p.product(), site);
}
template <class T, class U, class S, class V>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const LocalTensor<V>& bias,
          const MmadParams& p, TILEX_SITE) {
    model::Operand row = bias.operand();
    model::multiply(c.operand(), a.operand(), b.operand(), &row, p.product(), site);
}

enum class CO2Layout { NZ, ROW_MAJOR };
struct FixpipeConfig { CO2Layout format; };
inline constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ}, CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
    Int nSize = 0, mSize = 0, srcStride = 0, dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    Int deqScalar = 0, ndNum = 1, srcNdStride = 0, dstNdStride = 0, unitFlag = 0;
    bool isChannelSplit = false;
};

template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>
void Fixpipe(const model::Tensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p, TILEX_SITE) {
    if (p.isChannelSplit) tilex::fail("input", "the model does not have Fixpipe's isChannelSplit");
    model::Type type = p.quantPre == F322F16 ? model::F16 : p.quantPre == F322BF16 ? model::BF16 : model::type_of<U>;
    model::Drain drain{p.mSize, p.nSize, p.srcStride, p.dstStride, p.ndNum, p.srcNdStride, p.dstNdStride,
                       type, config.format == CO2Layout::ROW_MAJOR, p.reluEn, p.unitFlag >= 2};
    model::fixpipe(dst.operand(), src.operand(), drain, site);
}

}  // namespace AscendC
