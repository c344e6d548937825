// The declarations of Ascend C that are plain C++. Functions named __like_this, and the instructions, are Python.

enum class TPosition { GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC };
using QuePosition = TPosition;
enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
using TEventID = int8_t;
enum class int4b_t : uint8_t {};
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD };
enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class ReduceType { SUM, MAX, MIN };
enum class MaskMode { NORMAL, COUNTER };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class Hardware { GM, UB, L1, L0A, L0B, L0C };
enum QuantMode_t { NoQuant, F322F16, F322BF16 };
enum class CO2Layout { NZ, ROW_MAJOR };
enum FixpipeConfig { CFG_NZ, CFG_ROW_MAJOR };
namespace Pattern { namespace Reduce { enum { AR, RA }; } }

constexpr int32_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256, MAX_REPEAT_TIMES = 255, BLOCK_CUBE = 16;
constexpr int32_t DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, DEFAULT_BLK_NUM = 8, DEFAULT_C0_SIZE = 32;
constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr int32_t MIX = 0, AIC = 1, AIV = 2;

template <typename A, typename B> struct IsSameType { static constexpr bool value = false; };
template <typename A> struct IsSameType<A, A> { static constexpr bool value = true; };
template <typename A, typename B> using is_same = IsSameType<A, B>;
template <typename A, typename B> constexpr bool is_same_v = IsSameType<A, B>::value;
template <typename T> constexpr uint32_t __bits = IsSameType<T, int4b_t>::value ? 4 : 8 * sizeof(T);
template <bool C, typename A, typename B> struct conditional { using type = A; };
template <typename A, typename B> struct conditional<false, A, B> { using type = B; };
template <bool C, typename A, typename B> using conditional_t = typename conditional<C, A, B>::type;
template <bool C, typename A, typename B> using Conditional = conditional<C, A, B>;

template <typename T> struct NumericLimits {
    static constexpr T Max() { return __limit<T>(0); }
    static constexpr T Lowest() { return __limit<T>(1); }
    static constexpr T Infinity() { return __limit<T>(2); }
    static constexpr T NegativeInfinity() { return -__limit<T>(2); }
};
template <typename T> struct numeric_limits {
    static constexpr T max() { return __limit<T>(0); }
    static constexpr T lowest() { return __limit<T>(1); }
    static constexpr T infinity() { return __limit<T>(2); }
};

template <typename T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <typename T> constexpr T max(T a, T b) { return a < b ? b : a; }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b == 0 ? 0 : (a + b - 1) / b; }
constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return b == 0 ? 0 : (a + b - 1) / b; }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return (a + b - 1) / b * b; }
constexpr int16_t GetDataBlockSizeInBytes() { return 32; }
template <typename T> float ToFloat(const T &value) { return (float)value; }
bfloat16_t ToBfloat16(float value) { return (bfloat16_t)value; }
// The buffer stands for the user's part alone.
uint8_t *GetUserWorkspace(uint8_t *workspace) { return workspace; }
int64_t GetTaskRatio() { return GetSubBlockNum(); }
int64_t GetTaskRation() { return GetSubBlockNum(); }
int64_t GetBlockIdx() { return get_block_idx() * GetSubBlockNum() + GetSubBlockIdx(); }

template <typename T> struct GlobalTensor {
    using PrimType = T;
    T *data;
    uint64_t size;
    void SetGlobalBuffer(T *start, uint64_t count = 0) { data = __part(start, count); size = count; }
    GlobalTensor operator[](int64_t offset) const { return {data + __steps(*this, offset), size - offset}; }
    T &operator()(int64_t offset) const { __whole_bytes(*this); return data[offset]; }
    T GetValue(int64_t offset) const { __whole_bytes(*this); return data[offset]; }
    void SetValue(int64_t offset, T value) const { __whole_bytes(*this); data[offset] = value; }
    T *GetPhyAddr(int64_t offset = 0) const { return data + __steps(*this, offset); }
    uint64_t GetSize() const { return size; }
    template <typename U> GlobalTensor<U> ReinterpretCast() const {
        return GlobalTensor<U>{(U *)data, size * __bits<T> / __bits<U>};
    }
};

// `a + b` and its kin wait for the tensor that they are assigned to, whose length is their count.
template <typename Tensor> struct __Operation { char op; Tensor left, right; };

// `data` is measured from the start of one buffer; `row` says which of a queue's buffers that is.
template <typename T> struct LocalTensor {
    using PrimType = T;
    T *data;
    int64_t row;
    uint32_t size;
    LocalTensor() {}
    LocalTensor(T *start, int64_t which, uint32_t count) : data(start), row(which), size(count) {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count)
        : data((T *)(__bank(position) + address)), row(0), size(count) {}
    LocalTensor operator[](uint32_t offset) const { return __moved(*this, offset); }
    T &operator()(uint32_t offset) const { return *__element(*this, offset); }
    T GetValue(uint32_t offset) const { return *__element(*this, offset); }
    template <typename U> void SetValue(uint32_t offset, U value) const { *__element(*this, offset) = (T)value; }
    T *GetPhyAddr(uint32_t offset = 0) const { return __element(*this, offset); }
    __Operation<LocalTensor> operator+(const LocalTensor &other) const { return {0, *this, other}; }
    __Operation<LocalTensor> operator-(const LocalTensor &other) const { return {1, *this, other}; }
    __Operation<LocalTensor> operator*(const LocalTensor &other) const { return {2, *this, other}; }
    __Operation<LocalTensor> operator/(const LocalTensor &other) const { return {3, *this, other}; }
    void operator=(const __Operation<LocalTensor> &of) const {
        if (of.op == 0) Add(*this, of.left, of.right, size);
        if (of.op == 1) Sub(*this, of.left, of.right, size);
        if (of.op == 2) Mul(*this, of.left, of.right, size);
        if (of.op == 3) Div(*this, of.left, of.right, size);
    }
    uint32_t GetSize() const { return size; }
    uint32_t GetLength() const { return size * __bits<T> / 8; }
    void SetSize(uint32_t count) { size = count; }
    template <typename U> LocalTensor<U> ReinterpretCast() const {
        return LocalTensor<U>((U *)data, row, size * __bits<T> / __bits<U>);
    }
};

template <Hardware bank = Hardware::UB> struct LocalMemAllocator {
    uint32_t next = 0;
    template <TPosition position, typename T> LocalTensor<T> Alloc(uint32_t count) {
        next += (count * sizeof(T) + 31) / 32 * 32;
        return LocalTensor<T>(position, next - (count * sizeof(T) + 31) / 32 * 32, count);
    }
    template <TPosition position, typename T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<position, T>(count); }
    template <typename T> LocalTensor<T> Alloc(uint32_t count) { return Alloc<__position(bank), T>(count); }
    template <typename T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }
    uint32_t GetCurAddr() const { return next; }
};

template <TPosition position = TPosition::LCM> struct TBuf {
    uint8_t *memory;
    template <typename T> LocalTensor<T> Get() const { return __tensor<LocalTensor<T>>(memory); }
    template <typename T> LocalTensor<T> Get(uint32_t count) const { return LocalTensor<T>((T *)memory, 0, count); }
    template <typename T> LocalTensor<T> GetWithOffset(uint32_t count, uint32_t bytes) const {
        return LocalTensor<T>((T *)(memory + bytes), 0, count);
    }
    template <typename T> LocalTensor<T> AllocTensor() const { return Get<T>(); }
    template <typename T> void FreeTensor(const LocalTensor<T> &tensor) const {}
};

template <TPosition from, TPosition to, int32_t depth, int mask = 0> struct TQueBind {
    uint8_t *memory;
    template <typename T> LocalTensor<T> AllocTensor() { return __take<LocalTensor<T>, from, to, 0>(memory); }
    template <typename T> LocalTensor<T> DeQue() { return __take<LocalTensor<T>, from, to, 1>(memory); }
    template <TPosition a, TPosition b, typename T> LocalTensor<T> DeQue() { return __take<LocalTensor<T>, a, b, 1>(memory); }
    template <typename T> void AllocTensor(LocalTensor<T> &tensor) { tensor = AllocTensor<T>(); }
    template <typename T> void DeQue(LocalTensor<T> &tensor) { tensor = DeQue<T>(); }
    template <typename T> bool EnQue(const LocalTensor<T> &tensor) { return __give<from, to, depth>(memory, tensor); }
    template <TPosition a, TPosition b, typename T> bool EnQue(const LocalTensor<T> &tensor) {
        return __give<a, b, depth>(memory, tensor);
    }
    template <typename T> void FreeTensor(const LocalTensor<T> &tensor) { __give<from, to, -1>(memory, tensor); }
};

template <TPosition position, int32_t depth, int mask = 0> struct TQue : TQueBind<position, position, depth, mask> {};

struct TPipe {
    template <TPosition position> bool InitBuffer(TBuf<position> &buffer, uint32_t bytes) {
        return __reserve<position, position>(&buffer.memory, bytes);
    }
    template <TPosition from, TPosition to, int32_t depth, int mask>
    bool InitBuffer(TQueBind<from, to, depth, mask> &queue, uint8_t count, uint32_t bytes) {
        return __reserve<from, to>(&queue.memory, bytes, count);
    }
    TEventID FetchEventID(HardEvent event) const { return __event(event, false); }
    template <HardEvent event> TEventID FetchEventID() const { return __event(event, false); }
    template <HardEvent event> TEventID AllocEventID() const { return __event(event, true); }
    template <HardEvent event> void ReleaseEventID(TEventID id) const { __release(event, id); }
    void Reset() const { __reset(); }
    void Destroy() const { __reset(); }
};
constexpr TPipe __pipe;
const TPipe *GetTPipePtr() { return &__pipe; }

template <pipe_t source, pipe_t target> struct TQueSync {
    void SetFlag(TEventID id) { set_flag(source, target, id); }
    void WaitFlag(TEventID id) { wait_flag(source, target, id); }
};
