// Ascend C on a CPU model of the 910B2. This file has the scalar unit, synchronisation and the host's side.
#pragma once
#include <type_traits>

#include "copies.h"
#include "library.h"

namespace AscendC {

using ::GetTPipePtr;
using ::half;
using ::bfloat16_t;

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr int32_t ONE_BLK_SIZE = 32, DEFAULT_C0_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256, BLOCK_CUBE = 16;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, MAX_REPEAT_TIMES = 255;
constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

inline int64_t GetBlockIdx() { return model::identity().index; }
inline int64_t GetBlockNum() { return model::identity().blocks; }
inline int64_t GetSubBlockIdx() { return model::identity().part; }
inline int64_t GetSubBlockNum() { return model::identity().parts; }
inline int64_t GetTaskRatio() { return GetSubBlockNum(); }
inline int64_t GetTaskRation() { return GetSubBlockNum(); }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace; }
inline void SetSysWorkspace(uint8_t*) {}
inline void InitSocState() { SetAtomicNone(), SetMaskNorm(), ResetMask(); }
inline void Trap(TILEX_SITE) { model::trap(site); }
template <class... Any> void printf(Any...) {}
template <class... Any> void DumpTensor(Any...) {}
inline void ICachePreLoad(int64_t) {}
template <class T> void DataCachePreload(const GlobalTensor<uint64_t>&, T) {}

template <HardEvent event> void SetFlag(Int id, TILEX_SITE) { model::set_flag(event, id, site); }
template <HardEvent event> void WaitFlag(Int id, TILEX_SITE) { model::wait_flag(event, id, site); }
template <pipe_t pipe> void PipeBarrier(TILEX_SITE) { model::barrier(pipe, site); }
template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(Int id, TILEX_SITE) { model::cross_set(mode, pipe, id, site); }
template <uint8_t = 0, pipe_t = PIPE_S> void CrossCoreWaitFlag(Int id, TILEX_SITE) { model::cross_wait(id, site); }
template <bool vectors_only = true> void SyncAll(TILEX_SITE) { model::sync_all(vectors_only, site); }
template <bool vectors_only = true>
void SyncAll(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, TILEX_SITE) { SyncAll<vectors_only>(site); }

template <pipe_t from, pipe_t to>
struct TQueSync {
    void SetFlag(TEventID id, TILEX_SITE) { model::set_flag(HardEvent(from * 8 + to), id, site); }
    void WaitFlag(TEventID id, TILEX_SITE) { model::wait_flag(HardEvent(from * 8 + to), id, site); }
};

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
template <class T, CacheLine extent, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, TILEX_SITE) {
    model::flush_cache(tensor.at, extent == CacheLine::ENTIRE_DATA_CACHE, site);
}

inline float ToFloat(bfloat16_t value) { return value; }
inline bfloat16_t ToBfloat16(float value) { return value; }
inline float Cast(const bfloat16_t& value) { return value; }
inline bfloat16_t Cast(const float& value) { return value; }
template <class From, class To, RoundMode mode>
To ScalarCast(From value) {
    return model::from_bits<To>(model::cast_scalar(model::type_of<To>, model::scalar(value), mode));
}
template <class From, class To, RoundMode mode> To Cast(From value) { return ScalarCast<From, To, mode>(value); }
inline int64_t CountLeadingZero(uint64_t x) { return x ? __builtin_clzll(x) : 64; }
inline int64_t ScalarCountLeadingZero(uint64_t x) { return CountLeadingZero(x); }
template <int bit> int64_t GetBitCount(uint64_t x) { return __builtin_popcountll(bit ? x : ~x); }
template <int bit> int64_t ScalarGetCountOfValue(uint64_t x) { return GetBitCount<bit>(x); }
template <int bit> int64_t GetSFFValue(uint64_t x) { return __builtin_ffsll(bit ? x : ~x) - 1; }
template <int bit> int64_t ScalarGetSFFValue(uint64_t x) { return GetSFFValue<bit>(x); }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }

template <class T> uint64_t GetScalarBitcodeValue(T value) { return model::scalar(value).bits; }
template <class T, class U> U GetScalarBitcodeValue(T value) { return model::from_bits<U>(model::scalar(value).bits); }

template <class T>
class NumericLimits {
    static constexpr bool is_real = !tilex::Integer<T>;
    // The largest number, and the smallest normal one.
    static constexpr float largest = __is_same(T, half) ? 65504 : sizeof(T) == 2 ? 0x1.fep127f : 0x1.fffffep127f;
    static constexpr float smallest = __is_same(T, half) ? 0x1p-14f : 0x1p-126f;

public:
    static constexpr T Max() { return is_real ? T(largest) : T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < 0))); }
    static constexpr T Lowest() { return is_real ? T(-largest) : T(-1) < 0 ? T(-Max() - 1) : T(0); }
    static constexpr T Min() { return is_real ? T(smallest) : Lowest(); }
    static constexpr T Infinity() requires is_real { return __builtin_inff(); }
    static constexpr T NegativeInfinity() requires is_real { return -__builtin_inff(); }
    static constexpr T QuietNaN() requires is_real { return __builtin_nanf(""); }
};

template <class A, class B> using IsSameType = std::is_same<A, B>;
template <bool test, class A, class B> using Conditional = std::conditional<test, A, B>;
template <class T, class... Any> constexpr bool SupportType() { return tilex::OneOf<T, Any...>; }

namespace Std {
using std::conditional, std::conditional_t, std::enable_if, std::enable_if_t, std::is_same, std::is_same_v;
template <class A, class B> constexpr A min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr A max(A a, B b) { return a < b ? b : a; }
}  // namespace Std

namespace model {

inline int32_t core_type() { return identity().is_vector ? AIV : AIC; }

// `kernel<<<blocks, bytes, stream>>>(arguments)` is spelt `Launch(shape, blocks, bytes, stream).run([&] { ... })`.
struct Launch {
    Shape shape;
    Int blocks;
    template <class... Rest> Launch(Shape shape, Int blocks, Rest...) : shape(shape), blocks(blocks) {}
    template <class Body>
    void run(Body body, TILEX_SITE) { launch(shape, blocks, [](void* call) { (*(Body*)call)(); }, &body, site); }
};

// A struct that the inputs give field by field, behind a pointer to bytes.
template <class T>
uint8_t* tiling(const char* name) {
    T fields = tilex::constant<T>(name);
    return (uint8_t*)global_copy(name, &fields, sizeof fields);
}

// A pointer or a count, for a parameter of any such type.
struct Argument {
    uint64_t bits;
    template <class T> operator T() const { return (T)bits; }
};

template <class Body>
int status_of(Body body) {
    if constexpr (std::is_void_v<decltype(body())>) return body(), 0;
    else return body();
}

}  // namespace model
}  // namespace AscendC

using AscendC::int4b_t;
using AscendC::printf;

inline void pipe_barrier(pipe_t pipe, TILEX_SITE) { AscendC::model::barrier(pipe, site); }
inline void set_flag(pipe_t from, pipe_t to, int id, TILEX_SITE) {
    AscendC::model::set_flag(AscendC::HardEvent(from * 8 + to), id, site);
}
inline void wait_flag(pipe_t from, pipe_t to, int id, TILEX_SITE) {
    AscendC::model::wait_flag(AscendC::HardEvent(from * 8 + to), id, site);
}
inline int64_t get_block_idx() { return AscendC::GetBlockIdx() / AscendC::GetSubBlockNum(); }
inline int64_t get_block_num() { return AscendC::GetBlockNum(); }
inline int64_t get_subblockid() { return AscendC::GetSubBlockIdx(); }

// The only maths that the scalar unit has. As templates, they yield to a kernel's own functions of these names.
template <tilex::Builtin T> constexpr float sqrt(T x) { return __builtin_sqrtf(x); }
template <tilex::Builtin T> constexpr T abs(T x) { return x < 0 ? -x : x + 0; }
template <class A, class B> constexpr std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }

// The host's runtime, as far as launchers use it.
using aclrtStream = void*;
using aclError = int;
constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_ERROR_INVALID_PARAM = 100000;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
inline aclError aclrtMalloc(void** data, size_t bytes, aclrtMemMallocPolicy) {
    *data = AscendC::model::scratch("the launcher's memory", bytes);
    return ACL_SUCCESS;
}
inline aclError aclrtFree(void*) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtMemsetAsync(void* data, size_t, int32_t byte, size_t bytes, aclrtStream, TILEX_SITE) {
    AscendC::model::fill_global(data, byte, bytes, site);
    return ACL_SUCCESS;
}
