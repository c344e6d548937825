// Element types, tensors, and the pipe, queues and buffers that hand them out.
#pragma once
#include "model.h"

using half = _Float16;

struct bfloat16_t {
    static constexpr bool is_narrow_float = true;
    uint16_t bits;
    bfloat16_t() = default;
    constexpr bfloat16_t(float value) : bits(tilex::to_bf16(value)) {}
    constexpr operator float() const { return tilex::from_bf16(bits); }
};

enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

namespace AscendC {

using QuePosition = TPosition;
using TEventID = int8_t;
struct int4b_t { uint8_t bits; };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL, CACHE_MODE_LAST, CACHE_MODE_PERSISTENT };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class DataFormat { ND, NZ, NCHW, NC1HWC0, NHWC };
struct ShapeInfo { template <class... Any> ShapeInfo(const Any&...) {} };
enum class Hardware { UB, L1, L0A, L0B, L0C, BIAS };

namespace model {

template <class T>
constexpr Type type_of = [] {
    if (__is_same(T, int4b_t)) return I4;
    if (__is_same(T, half)) return F16;
    if (__is_same(T, bfloat16_t)) return BF16;
    if (__is_same(T, float)) return F32;
    if constexpr (tilex::Integer<T>) return Type(I8 + 2 * __builtin_ctz(sizeof(T)) + (T(-1) > 0));
    return Other;
}();

template <class T> constexpr Int bytes_of(Int count) { return type_of<T> == I4 ? count / 2 : count * Int(sizeof(T)); }

template <class T>
Operand scalar(const T& value) {
    Operand operand{.type = type_of<T>, .is_scalar = true};
    __builtin_memcpy(&operand.bits, &value, sizeof value);
    return operand;
}

template <class T>
T from_bits(uint64_t bits) {
    T value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// What `tensor(i)` gives.
template <class T>
struct Element {
    Place at;
    Int offset;
    Site site;
    operator T() const {
        T value;
        get_value(at, offset, &value, sizeof value, site);
        return value;
    }
    void operator=(T value) const { set_value(at, offset, &value, sizeof value, site); }
    void operator=(const Element& other) const { *this = T(other); }
    void operator+=(T value) const { *this = T(T(*this) + value); }
};

template <class T>
struct Tensor {
    using PrimType = T;
    Place at;
    Int size = 0;
    Operand operand(Int block_stride = 1, Int repeat_stride = Operand::dense) const {
        return {at, type_of<T>, block_stride, repeat_stride};
    }
    template <class Shape> void SetShapeInfo(const Shape&) {}
    Element<T> operator()(Int index, TILEX_SITE) const { return {at, bytes_of<T>(index), site}; }
    T GetValue(Int index, TILEX_SITE) const { return (*this)(index, site); }
    template <class S> void SetValue(Int index, S value, TILEX_SITE) const { (*this)(index, site) = T(value); }
};

}  // namespace model

template <class T> struct LocalTensor;

namespace model {
// The right side of `a + b` and its kin, with the line that it stands on.
template <class T>
struct Placed {
    Operand operand;
    Site site;
    Placed(const LocalTensor<T>& tensor, TILEX_SITE) : operand(tensor.operand()), site(site) {}
};
template <class T>
struct Operation {
    Op op;
    Operand left, right;
    Call call;
};
}  // namespace model

template <class T>
struct LocalTensor : model::Tensor<T> {
#define TILEX_OPERATOR(mark, Name)                                             \
    model::Operation<T> operator mark(model::Placed<T> other) const {          \
        return {model::Op::Name, this->operand(), other.operand, {#Name, other.site}}; \
    }
    TILEX_OPERATOR(+, Add) TILEX_OPERATOR(-, Sub) TILEX_OPERATOR(*, Mul) TILEX_OPERATOR(/, Div)
    void operator=(const model::Operation<T>& of) const {
        model::arithmetic(of.op, this->operand(), of.left, of.right, model::first(this->size), of.call);
    }
    LocalTensor() = default;
    explicit LocalTensor(const model::Place& at)
        : model::Tensor<T>{at, (at.end - at.address) * 2 / model::bytes_of<T>(2)} {}
    LocalTensor(TPosition position, uint32_t address, uint32_t size, TILEX_SITE)
        : LocalTensor(model::fixed_place(model::memory_of(position), address, model::bytes_of<T>(size), site)) {}
    LocalTensor operator[](uint32_t offset) const {
        LocalTensor rest = *this;
        rest.at.address += model::bytes_of<T>(int32_t(offset));
        rest.size -= int32_t(offset);
        return rest;
    }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> other(this->at);
        other.size = model::bytes_of<T>(this->size) * 2 / model::bytes_of<U>(2);
        return other;
    }
    uint32_t GetSize() const { return this->size; }
    uint32_t GetLength() const { return model::bytes_of<T>(this->size); }
    void SetSize(uint32_t size) { this->size = size; }
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return model::expose((*this)[offset].at); }
};

template <class T>
struct GlobalTensor : model::Tensor<T> {
    void SetGlobalBuffer(T* data, uint64_t size = 0) {
        this->at = {model::Global, model::Int(data)};
        this->size = size;
    }
    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor rest = *this;
        rest.at.address += model::bytes_of<T>(offset);
        rest.size -= this->size ? offset : 0;
        return rest;
    }
    template <class U>
    GlobalTensor<U> ReinterpretCast() const {
        return {{this->at, model::bytes_of<T>(this->size) * 2 / model::bytes_of<U>(2)}};
    }
    uint64_t GetSize() const { return this->size; }
    T* GetPhyAddr(uint64_t offset = 0) const { return (T*)(*this)[offset].at.address; }
    template <CacheRwMode = CacheRwMode::RW> void SetL2CacheHint(CacheMode) {}
};

template <TPosition from, TPosition to, int32_t depth, auto = 0>
struct TQueBind {
    model::Queue queue{from, to, to == TPosition::GM ? from : to, depth};

    template <class T>
    LocalTensor<T> AllocTensor(TILEX_SITE) requires(depth > 0) { return LocalTensor<T>(model::allocate(queue, site)); }
    template <class T>
    void AllocTensor(LocalTensor<T>& tensor, TILEX_SITE) requires(depth == 0) {
        tensor = LocalTensor<T>(model::allocate(queue, site));
    }
    template <class T> bool EnQue(const LocalTensor<T>& tensor, TILEX_SITE) { return EnQue<from, to>(tensor, site); }
    template <TPosition source, TPosition target, class T>
    bool EnQue(const LocalTensor<T>& tensor, TILEX_SITE) {
        model::enqueue(queue, tensor.at, model::queue_event(source, target), site);
        return true;
    }
    template <class T>
    LocalTensor<T> DeQue(TILEX_SITE) requires(depth > 0) {
        return LocalTensor<T>(model::dequeue(queue, nullptr, site));
    }
    template <TPosition, TPosition, class T> LocalTensor<T> DeQue(TILEX_SITE) { return DeQue<T>(site); }
    template <class T>
    void DeQue(LocalTensor<T>& tensor, TILEX_SITE) requires(depth == 0) { model::dequeue(queue, &tensor.at, site); }
    template <class T> void FreeTensor(LocalTensor<T>& tensor, TILEX_SITE) { model::release(queue, tensor.at, site); }
    void FreeAllEvent() { model::drain(queue); }
    bool VacantInQue() const { return queue.waiting < depth; }
    bool HasTensorInQue() const { return queue.waiting > 0; }
    int32_t GetTensorCountInQue() const { return queue.waiting; }
    bool HasIdleBuffer() const { return model::has_idle(queue); }
};

namespace model {

constexpr TPosition filled_from(TPosition position) {
    using enum TPosition;
    if (position == A2 || position == B2 || position == C2) return TPosition(int(position) - 1);
    return position == VECOUT || position == VECCALC || position == CO1 ? position : GM;
}
constexpr TPosition emptied_to(TPosition position) {
    return position == TPosition::VECOUT || position == TPosition::CO1 ? TPosition::GM : position;
}

}  // namespace model

template <TPosition position, int32_t depth, auto mask = 0>
struct TQue : TQueBind<model::filled_from(position), model::emptied_to(position), depth, mask> {};

template <TPosition position = TPosition::LCM>
struct TBuf {
    model::Place at;
    template <class T>
    LocalTensor<T> Get(TILEX_SITE) { return LocalTensor<T>(model::part_of(at, 0, at.end - at.begin, site)); }
    template <class T> LocalTensor<T> Get(uint32_t size, TILEX_SITE) { return GetWithOffset<T>(size, 0, site); }
    template <class T>
    LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset, TILEX_SITE) {
        LocalTensor<T> tensor(model::part_of(at, offset, model::bytes_of<T>(size), site));
        tensor.size = size;
        return tensor;
    }
    template <class T> LocalTensor<T> AllocTensor(TILEX_SITE) { return Get<T>(site); }
    template <class T> void FreeTensor(LocalTensor<T>&) {}
};

namespace model {

// What TPipe and TBufPool share.
struct Dealer {
    Pool pool;
    Pool* source() { return pool.memory == Nowhere ? nullptr : &pool; }
    template <class Q>
    bool InitBuffer(Q& queue, Int buffers, Int bytes, TILEX_SITE) {
        init_queue(source(), queue.queue, buffers, bytes, site);
        return true;
    }
    template <TPosition position>
    bool InitBuffer(TBuf<position>& buffer, Int bytes, TILEX_SITE) {
        buffer.at = reserve(source(), memory_of(position), bytes, site);
        return true;
    }
    bool InitBufPool(Dealer& inner, Int bytes, TILEX_SITE) {
        Place at = reserve(source(), inner.pool.memory, bytes, site);
        inner.pool = {at.memory, at.begin, at.begin, at.end};
        return true;
    }
    bool InitBufPool(Dealer& inner, Int bytes, const Dealer& shared, TILEX_SITE) {
        const Pool& other = shared.pool;
        Place at = part_of({other.memory, other.begin, other.begin, other.end}, 0, bytes, site);
        inner.pool = {at.memory, at.begin, at.begin, at.end};
        return true;
    }
};

}  // namespace model

template <TPosition position, uint32_t = 4>
struct TBufPool : model::Dealer {
    TBufPool() { pool.memory = model::memory_of(position); }
    void Reset() { model::reset_pool(pool); }
};

struct TPipe : model::Dealer {
    TPipe(TILEX_SITE) { model::open_pipe(site); }
    TPipe(const TPipe&) = delete;
    ~TPipe() { model::close_pipe(); }
    void Init(TILEX_SITE) { Reset(site); }
    void Reset(TILEX_SITE) { model::close_pipe(), model::open_pipe(site); }
    void Destroy(TILEX_SITE) { model::close_pipe(), model::barrier(PIPE_ALL, site); }
    template <HardEvent event> TEventID AllocEventID(TILEX_SITE) { return model::free_event(event, true, site); }
    template <HardEvent event> void ReleaseEventID(TEventID id) { model::release_event(event, id); }
    template <HardEvent event> TEventID FetchEventID(TILEX_SITE) { return model::free_event(event, false, site); }
    TEventID FetchEventID(HardEvent event, TILEX_SITE) { return model::free_event(event, false, site); }
};

template <Hardware hardware = Hardware::UB>
class LocalMemAllocator {
    model::Int top = 0;

public:
    uint32_t GetCurAddr() const { return top; }
    template <class T>
    LocalTensor<T> Alloc(uint32_t size, TILEX_SITE) {
        model::Place at = model::fixed_place(model::Memory(hardware), top, model::bytes_of<T>(size), site);
        top = at.end;
        return LocalTensor<T>(at);
    }
    template <class T, uint32_t size> LocalTensor<T> Alloc(TILEX_SITE) { return Alloc<T>(size, site); }
    template <TPosition, class T> LocalTensor<T> Alloc(uint32_t size, TILEX_SITE) { return Alloc<T>(size, site); }
    template <TPosition, class T, uint32_t size> LocalTensor<T> Alloc(TILEX_SITE) { return Alloc<T>(size, site); }
};

}  // namespace AscendC

// A pipe's state belongs to the running core, so any handle will do.
inline AscendC::TPipe* GetTPipePtr() {
    static AscendC::model::Dealer handle;
    return static_cast<AscendC::TPipe*>(&handle);
}
