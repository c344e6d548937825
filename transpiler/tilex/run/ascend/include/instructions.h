// The vector unit's instructions, each in its count form and its mask and repeat form.
#pragma once
#include "tensors.h"

namespace AscendC {

using model::Int;
using model::Mask;

enum class MaskMode { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {0, 0};

inline void SetMaskCount() { model::set_counter_mode(true); }
inline void SetMaskNorm() { model::set_counter_mode(false); }
inline void ResetMask() { model::set_mask(-1, -1); }
template <class T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) { model::set_mask(high, low); }
template <class T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(Int count, TILEX_SITE) {
    mode == MaskMode::COUNTER ? model::set_mask(0, count) : model::set_leading_mask(count, site);
}
inline void SetDeqScale(half scale) { model::set_dequant_scale(scale); }

struct UnaryRepeatParams {
    Int dstBlkStride = 1, srcBlkStride = 1, dstRepStride = 8, srcRepStride = 8;
};
struct BinaryRepeatParams {
    Int dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1, dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};
struct BrcbRepeatParams { Int dstBlkStride = 1, dstRepStride = 8; };
struct CopyRepeatParams { Int dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8; };
struct GatherMaskParams { Int src0BlockStride = 1, repeatTimes = 0, src0RepeatStride = 8, src1RepeatStride = 8; };
struct TransDataTo5HDParams {
    bool dstHighHalf = false, srcHighHalf = false;
    Int repeatTimes = 1, dstRepStride = 0, srcRepStride = 0;
};

#define TILEX_IN(T) const LocalTensor<T>&
#define TILEX_STRIDED(name) name.operand(p.name##BlkStride, model::narrow_stride(p.name##RepStride))
#define TILEX_MASKED model::masked(mask, repeats, isSetMask)

namespace model {
// A stride with a field of 8 bits. One that does not fit turns negative, and the instruction is refused.
constexpr Int narrow_stride(Int stride) { return stride > 255 ? -stride : stride; }
}  // namespace model

#define TILEX_UNARY(Name)                                                                                         \
    template <class T> void Name(TILEX_IN(T) dst, TILEX_IN(T) src, Int count, TILEX_SITE) {                       \
        model::arithmetic(model::Op::Name, dst.operand(), src.operand(), model::scalar(T()), model::first(count), \
                          {#Name, site});                                                                         \
    }                                                                                                             \
    template <class T, bool isSetMask = true>                                                                     \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, Mask mask, Int repeats, const UnaryRepeatParams& p, TILEX_SITE) { \
        model::arithmetic(model::Op::Name, TILEX_STRIDED(dst), TILEX_STRIDED(src), model::scalar(T()),            \
                          TILEX_MASKED, {#Name, site});                                                           \
    }
TILEX_UNARY(Abs) TILEX_UNARY(Exp) TILEX_UNARY(Ln) TILEX_UNARY(Sqrt) TILEX_UNARY(Rsqrt) TILEX_UNARY(Reciprocal)
TILEX_UNARY(Relu) TILEX_UNARY(Not)

// The sources have type S, which is T or a second template parameter.
#define TILEX_BINARY(Name, op, S, ...)                                                                            \
    template <class T __VA_OPT__(, ) __VA_ARGS__>                                                                 \
    void Name(TILEX_IN(T) dst, TILEX_IN(S) src0, TILEX_IN(S) src1, Int count, TILEX_SITE) {                       \
        model::arithmetic(model::Op::op, dst.operand(), src0.operand(), src1.operand(), model::first(count),      \
                          {#Name, site});                                                                         \
    }                                                                                                             \
    template <class T, __VA_ARGS__ __VA_OPT__(, ) bool isSetMask = true>                                          \
    void Name(TILEX_IN(T) dst, TILEX_IN(S) src0, TILEX_IN(S) src1, Mask mask, Int repeats,                        \
              const BinaryRepeatParams& p, TILEX_SITE) {                                                          \
        model::arithmetic(model::Op::op, TILEX_STRIDED(dst), TILEX_STRIDED(src0), TILEX_STRIDED(src1),            \
                          TILEX_MASKED, {#Name, site});                                                           \
    }
TILEX_BINARY(Add, Add, T) TILEX_BINARY(Sub, Sub, T) TILEX_BINARY(Mul, Mul, T) TILEX_BINARY(Div, Div, T)
TILEX_BINARY(Max, Max, T) TILEX_BINARY(Min, Min, T) TILEX_BINARY(And, And, T) TILEX_BINARY(Or, Or, T)
TILEX_BINARY(AddRelu, AddRelu, T) TILEX_BINARY(SubRelu, SubRelu, T) TILEX_BINARY(FusedMulAdd, FusedMulAdd, T)
TILEX_BINARY(MulAddRelu, MulAddRelu, T) TILEX_BINARY(FusedMulAddRelu, MulAddRelu, T)
TILEX_BINARY(MulAddDst, MulAddDst, U, class U)

#define TILEX_WITH_SCALAR(Name, op, S, ...)                                                                       \
    template <class T, __VA_ARGS__ __VA_OPT__(, ) bool isSetMask = true>                                          \
    void Name(TILEX_IN(T) dst, TILEX_IN(S) src, const S& value, Int count, TILEX_SITE) {                          \
        model::arithmetic(model::Op::op, dst.operand(), src.operand(), model::scalar(value),                      \
                          model::first(count, isSetMask), {#Name, site});                                         \
    }                                                                                                             \
    template <class T, __VA_ARGS__ __VA_OPT__(, ) bool isSetMask = true>                                          \
    void Name(TILEX_IN(T) dst, TILEX_IN(S) src, const S& value, Mask mask, Int repeats,                           \
              const UnaryRepeatParams& p, TILEX_SITE) {                                                           \
        model::arithmetic(model::Op::op, TILEX_STRIDED(dst), TILEX_STRIDED(src), model::scalar(value),            \
                          TILEX_MASKED, {#Name, site});                                                           \
    }
TILEX_WITH_SCALAR(Adds, Add, T) TILEX_WITH_SCALAR(Muls, Mul, T) TILEX_WITH_SCALAR(Maxs, Max, T)
TILEX_WITH_SCALAR(Mins, Min, T) TILEX_WITH_SCALAR(LeakyRelu, LeakyRelu, T) TILEX_WITH_SCALAR(ShiftLeft, ShiftLeft, T)
TILEX_WITH_SCALAR(ShiftRight, ShiftRight, T) TILEX_WITH_SCALAR(Axpy, MulAddDst, U, class U)

template <class T>
void Duplicate(TILEX_IN(T) dst, const T& value, Int count, TILEX_SITE) {
    model::Operand source = model::scalar(value);
    model::arithmetic(model::Op::Copy, dst.operand(), source, source, model::first(count), {"Duplicate", site});
}
template <class T, bool isSetMask = true>
void Duplicate(TILEX_IN(T) dst, const T& value, Mask mask, Int repeats, Int block_stride, Int stride, TILEX_SITE) {
    model::Operand source = model::scalar(value), target = dst.operand(block_stride, model::narrow_stride(stride));
    model::arithmetic(model::Op::Copy, target, source, source, TILEX_MASKED, {"Duplicate", site});
}

template <class T, bool isSetMask = true>
void Copy(TILEX_IN(T) dst, TILEX_IN(T) src, Mask mask, Int repeats, const CopyRepeatParams& p, TILEX_SITE) {
    model::arithmetic(model::Op::Copy, dst.operand(p.dstStride, p.dstRepeatSize),
                      src.operand(p.srcStride, p.srcRepeatSize), model::scalar(T()), TILEX_MASKED, {"Copy", site});
}

template <class T, class U>
void Cast(TILEX_IN(T) dst, TILEX_IN(U) src, RoundMode mode, Int count, TILEX_SITE) {
    model::cast(dst.operand(), src.operand(), mode, model::first(count), site);
}
template <class T, class U, bool isSetMask = true>
void Cast(TILEX_IN(T) dst, TILEX_IN(U) src, RoundMode mode, Mask mask, Int repeats, const UnaryRepeatParams& p,
          TILEX_SITE) {
    model::cast(TILEX_STRIDED(dst), TILEX_STRIDED(src), mode, TILEX_MASKED, site);
}

template <class T, class U>
void Compare(TILEX_IN(U) dst, TILEX_IN(T) src0, TILEX_IN(T) src1, CMPMODE mode, Int count, TILEX_SITE) {
    model::compare(dst.operand(), src0.operand(), src1.operand(), mode, model::first(count), {"Compare", site});
}
template <class T, class U, bool isSetMask = true>
void Compare(TILEX_IN(U) dst, TILEX_IN(T) src0, TILEX_IN(T) src1, CMPMODE mode, Mask mask, Int repeats,
             const BinaryRepeatParams& p, TILEX_SITE) {
    model::compare(dst.operand(), TILEX_STRIDED(src0), TILEX_STRIDED(src1), mode, TILEX_MASKED, {"Compare", site});
}

#define TILEX_COMPARE_SCALAR(Name)                                                                                \
    template <class T, class U>                                                                                   \
    void Name(TILEX_IN(U) dst, TILEX_IN(T) src, T value, CMPMODE mode, Int count, TILEX_SITE) {                   \
        model::compare(dst.operand(), src.operand(), model::scalar(value), mode, model::first(count),             \
                       {#Name, site});                                                                            \
    }                                                                                                             \
    template <class T, class U, bool isSetMask = true>                                                            \
    void Name(TILEX_IN(U) dst, TILEX_IN(T) src, T value, CMPMODE mode, Mask mask, Int repeats,                    \
              const UnaryRepeatParams& p, TILEX_SITE) {                                                           \
        model::compare(dst.operand(), TILEX_STRIDED(src), model::scalar(value), mode, TILEX_MASKED,               \
                       {#Name, site});                                                                            \
    }
TILEX_COMPARE_SCALAR(CompareScalar) TILEX_COMPARE_SCALAR(Compares)

#define TILEX_SELECT(Second, dense, strided)                                                                      \
    template <class T, class U>                                                                                   \
    void Select(TILEX_IN(T) dst, TILEX_IN(U) bits, TILEX_IN(T) src0, Second src1, SELMODE mode, Int count,        \
                TILEX_SITE) {                                                                                     \
        model::select(dst.operand(), bits.operand(), src0.operand(), dense, mode, model::first(count), site);     \
    }                                                                                                             \
    template <class T, class U, bool isSetMask = true>                                                            \
    void Select(TILEX_IN(T) dst, TILEX_IN(U) bits, TILEX_IN(T) src0, Second src1, SELMODE mode, Mask mask,        \
                Int repeats, const BinaryRepeatParams& p, TILEX_SITE) {                                           \
        model::select(TILEX_STRIDED(dst), bits.operand(), TILEX_STRIDED(src0), strided, mode,                     \
                      model::masked(mask, repeats), site);                                                        \
    }
TILEX_SELECT(TILEX_IN(T), src1.operand(), TILEX_STRIDED(src1))
TILEX_SELECT(T, model::scalar(src1), model::scalar(src1))

// The older names of the block and pair reductions take the repeats before the mask.
#define TILEX_REDUCE_GROUPS(Name, how, group, first, second, ...)                                                 \
    template <__VA_ARGS__, bool isSetMask = true>                                                                 \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, first, second, Int stride, Int srcBlkStride, Int srcRepStride,    \
              ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, TILEX_SITE) {                                   \
        model::reduce_groups(how, model::Group::group, dst.operand(1, stride),                                    \
                             src.operand(srcBlkStride, srcRepStride), order, TILEX_MASKED, {#Name, site});        \
    }
TILEX_REDUCE_GROUPS(WholeReduceSum, ReduceType::SUM, Repeat, Mask mask, Int repeats, class T)
TILEX_REDUCE_GROUPS(WholeReduceMax, ReduceType::MAX, Repeat, Mask mask, Int repeats, class T)
TILEX_REDUCE_GROUPS(WholeReduceMin, ReduceType::MIN, Repeat, Mask mask, Int repeats, class T)
TILEX_REDUCE_GROUPS(BlockReduceSum, ReduceType::SUM, Block, Int repeats, Mask mask, class T)
TILEX_REDUCE_GROUPS(BlockReduceMax, ReduceType::MAX, Block, Int repeats, Mask mask, class T)
TILEX_REDUCE_GROUPS(BlockReduceMin, ReduceType::MIN, Block, Int repeats, Mask mask, class T)
TILEX_REDUCE_GROUPS(PairReduceSum, ReduceType::SUM, Pair, Int repeats, Mask mask, class T)
TILEX_REDUCE_GROUPS(ReduceRepeat, how, Repeat, Mask mask, Int repeats, ReduceType how, class T, class = T)
TILEX_REDUCE_GROUPS(ReduceDataBlock, how, Block, Mask mask, Int repeats, ReduceType how, class T, class = T)
TILEX_REDUCE_GROUPS(ReducePairElem, how, Pair, Mask mask, Int repeats, ReduceType how, class T, class = T)

template <class T, bool isSetMask = true>
void RepeatReduceSum(TILEX_IN(T) dst, TILEX_IN(T) src, Int repeats, Int mask, Int, Int srcBlkStride, Int dstRepStride,
                     Int srcRepStride, TILEX_SITE) {
    WholeReduceSum<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride, {}, site);
}

#define TILEX_REDUCE(Name, how, with_index, ...)                                                                  \
    template <class T, bool isSetMask = true>                                                                     \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, TILEX_IN(T) work, Int count,                                      \
              __VA_ARGS__ __VA_OPT__(, ) TILEX_SITE) {                                                            \
        model::reduce_all(ReduceType::how, dst.operand(), src.operand(), work.at, with_index,                     \
                          model::first(count, isSetMask), {#Name, site});                                         \
    }                                                                                                             \
    template <class T>                                                                                            \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, TILEX_IN(T) work, Mask mask, Int repeats, Int stride,             \
              __VA_ARGS__ __VA_OPT__(, ) TILEX_SITE) {                                                            \
        model::reduce_all(ReduceType::how, dst.operand(), src.operand(1, stride), work.at, with_index,            \
                          model::masked(mask, repeats), {#Name, site});                                           \
    }
TILEX_REDUCE(ReduceSum, SUM, false)
TILEX_REDUCE(ReduceMax, MAX, with_index, bool with_index = false)
TILEX_REDUCE(ReduceMin, MIN, with_index, bool with_index = false)

template <class T> T GetAccVal() { return model::from_bits<T>(model::last_sum()); }
template <class T> T GetReduceRepeatSumSpr() { return GetAccVal<T>(); }

template <class T>
void Brcb(TILEX_IN(T) dst, TILEX_IN(T) src, Int repeats, const BrcbRepeatParams& p, TILEX_SITE) {
    model::broadcast_blocks(dst.operand(p.dstBlkStride, p.dstRepStride), src.operand(), repeats, site);
}

template <class T>
void Gather(TILEX_IN(T) dst, TILEX_IN(T) src, TILEX_IN(uint32_t) offsets, Int base, Int count, TILEX_SITE) {
    model::gather(dst.operand(), src.operand(), offsets.operand(), base, model::first(count), site);
}
template <class T>
void Gather(TILEX_IN(T) dst, TILEX_IN(T) src, TILEX_IN(uint32_t) offsets, Int base, Mask mask, Int repeats, Int stride,
            TILEX_SITE) {
    model::gather(dst.operand(1, stride), src.operand(), offsets.operand(), base, model::masked(mask, repeats), site);
}

#define TILEX_GATHER_MASK(Pattern, chosen, ...)                                                                    \
    template <__VA_ARGS__>                                                                                         \
    void GatherMask(TILEX_IN(T) dst, TILEX_IN(T) src, Pattern pattern, bool counts, Int mask,                      \
                    const GatherMaskParams& p, uint64_t& kept, TILEX_SITE) {                                       \
        model::Lanes lanes{counts ? mask : Int(256 / sizeof(T)), p.repeatTimes, counts, true};                     \
        kept = model::gather_mask(dst.operand(), src.operand(p.src0BlockStride, p.src0RepeatStride), chosen, lanes, \
                                  site);                                                                           \
    }
TILEX_GATHER_MASK(uint8_t, model::scalar(pattern), class T)
TILEX_GATHER_MASK(TILEX_IN(U), pattern.operand(1, p.src1RepeatStride), class T, class U)

template <class T>
void CreateVecIndex(TILEX_IN(T) dst, const T& start, Int count, TILEX_SITE) {
    model::progression(dst.operand(), model::scalar(start), model::scalar(T(1)), model::first(count),
                       {"CreateVecIndex", site});
}
template <class T>
void CreateVecIndex(TILEX_IN(T) dst, const T& start, Mask mask, Int repeats, Int block_stride, Int stride, TILEX_SITE) {
    model::progression(dst.operand(block_stride, model::narrow_stride(stride)), model::scalar(start),
                       model::scalar(T(1)), model::masked(mask, repeats), {"CreateVecIndex", site});
}

template <class T> void Transpose(TILEX_IN(T) dst, TILEX_IN(T) src, TILEX_SITE) {
    model::transpose(dst.operand(), src.operand(), site);
}

#define TILEX_TRANSPOSE_BLOCKS(Entry, place)                                                                   \
    template <class T>                                                                                         \
    void TransDataTo5HD(const Entry (&dst)[16], const Entry (&src)[16], const TransDataTo5HDParams& p,         \
                        TILEX_SITE) {                                                                          \
        auto find = [](const Entry& entry) { return place; };                                                  \
        model::Place to[16], from[16];                                                                         \
        for (int k = 0; k < 16; k++) to[k] = find(dst[k]), from[k] = find(src[k]);                             \
        model::transpose_blocks(to, from, model::type_of<T>, p.repeatTimes, p.dstRepStride, p.srcRepStride, site); \
    }
TILEX_TRANSPOSE_BLOCKS(LocalTensor<T>, entry.at)
TILEX_TRANSPOSE_BLOCKS(uint64_t, model::place_at(entry))

}  // namespace AscendC
