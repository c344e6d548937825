// The machine under our Ascend C API. It is built once; a kernel's own build holds only thin templates over it.
#pragma once
#include "fibers.h"

using int8_t = __INT8_TYPE__;
using int16_t = __INT16_TYPE__;
using int32_t = __INT32_TYPE__;
using int64_t = __INT64_TYPE__;
using uint8_t = __UINT8_TYPE__;
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;
using uintptr_t = __UINTPTR_TYPE__;
using size_t = __SIZE_TYPE__;

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };

namespace AscendC {

enum class TPosition { GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC, MAX };
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD };
enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class ReduceType { SUM, MAX, MIN };

#define TILEX_EVENT(from, to) from##_##to = PIPE_##from * 8 + PIPE_##to
#define TILEX_EVENTS(a, b) TILEX_EVENT(a, b), TILEX_EVENT(b, a)
enum class HardEvent {
    TILEX_EVENTS(MTE2, V), TILEX_EVENTS(MTE3, V), TILEX_EVENTS(MTE2, MTE3), TILEX_EVENTS(S, V), TILEX_EVENTS(S, MTE2),
    TILEX_EVENTS(S, MTE3), TILEX_EVENTS(MTE2, MTE1), TILEX_EVENTS(MTE1, M), TILEX_EVENTS(MTE3, MTE1),
    TILEX_EVENTS(MTE2, M), TILEX_EVENTS(M, FIX), TILEX_EVENTS(MTE2, FIX), TILEX_EVENTS(MTE1, FIX), TILEX_EVENT(FIX, S),
    TILEX_EVENT(M, S), TILEX_EVENT(FIX, MTE3), TILEX_EVENT(V, V), TILEX_EVENT(FIX, FIX),
};

namespace model {

// Sizes, counts and strides are wider here than in the chip, so that a value which would not fit there is caught.
using Int = int64_t;

struct Site {
    const char* file;
    int line;
    static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};
#define TILEX_SITE AscendC::model::Site site = AscendC::model::Site::here()

struct Call {
    const char* name;
    Site site;
};

enum Type { I4, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, Bit, Other };
enum Memory { UB, L1, L0A, L0B, L0C, BiasTable, Global, Nowhere };

constexpr Memory memory_of(TPosition position) {
    constexpr Memory memories[] = {Global, L1, L0A, L1, L0B, L1, BiasTable, L0C, Global, UB, UB, UB, Nowhere};
    return memories[int(position)];
}

struct Slot;

// Where a tensor starts. One on the chip may be used from `begin` to `end`.
struct Place {
    Memory memory = Nowhere;
    Int address = 0, begin = 0, end = 0;
    Slot* slot = nullptr;
};

// A tensor with its strides in 32 B blocks, or a scalar with its bits.
struct Operand {
    Place at;
    Type type = Other;
    Int block_stride = 1, repeat_stride = dense;
    bool is_scalar = false;
    uint64_t bits = 0;
    static constexpr Int dense = -(Int(1) << 40);
};

// Cores.

// How many cube and vector cores each block of a launch has.
struct Shape { int cubes, vectors; };
void launch(Shape shape, Int blocks, void (*kernel)(void*), void* context, Site site);
struct Identity { Int index, blocks, part, parts; bool is_vector; };
const Identity& identity();
Int tiling_key();
// Global memory that the caller only reserves. It starts as garbage, and may be given some.
void* scratch(const char* name, Int bytes);
void* global_copy(const char* name, const void* data, Int bytes);
void fill_global(void* data, int byte, Int bytes, Site site);
void finish(int status);
[[noreturn]] void trap(Site site);

void set_flag(HardEvent event, Int id, Site site);
void wait_flag(HardEvent event, Int id, Site site);
void barrier(pipe_t pipe, Site site);
void cross_set(int mode, pipe_t pipe, Int id, Site site);
void cross_wait(Int id, Site site);
void sync_all(bool vectors_only, Site site);

// Buffers and queues.

struct Pool { Memory memory = Nowhere; Int begin = 0, top = 0, end = 0; };
struct Queue {
    TPosition from, to, position;
    int depth;
    Slot* slots = nullptr;
    int size = 0, cursor = 0, waiting = 0;
    Slot* order[64];
};
void open_pipe(Site site);
void close_pipe();
Int free_event(HardEvent event, bool take, Site site);
void release_event(HardEvent event, Int id);
// A null pool is the pipe's own.
Place reserve(Pool* pool, Memory memory, Int bytes, Site site);
Place fixed_place(Memory memory, Int address, Int bytes, Site site);
Place part_of(const Place& whole, Int offset, Int bytes, Site site);
void reset_pool(Pool& pool);
void init_queue(Pool* pool, Queue& queue, Int buffers, Int bytes, Site site);
Place allocate(Queue& queue, Site site);
void enqueue(Queue& queue, const Place& tensor, HardEvent event, Site site);
Place dequeue(Queue& queue, const Place* expected, Site site);
void release(Queue& queue, const Place& tensor, Site site);
void drain(Queue& queue);
bool has_idle(const Queue& queue);
HardEvent queue_event(TPosition from, TPosition to);

// The scalar unit.

void get_value(const Place& tensor, Int offset, void* value, int bytes, Site site);
void set_value(const Place& tensor, Int offset, const void* value, int bytes, Site site);
void flush_cache(const Place& line, bool everything, Site site);
// A raw pointer, whose accesses the model cannot follow.
uint64_t expose(const Place& tensor);

// Copies.

struct Blocks { Int count, length, source_gap, target_gap; };
struct Padding { bool has_value; Int left, right; uint64_t value; };
struct Fractals { Int matrices, rows, columns, source_matrix, source_row, target_column, target_row, target_matrix; };
enum Mode { Read, Write, AtomicAdd, AtomicMax, AtomicMin };
void set_atomic(Mode mode, Type type, Site site);
void set_pad_value(uint64_t bits);
void copy(const Operand& to, const Operand& from, Blocks blocks, Site site);
void copy_count(const Operand& to, const Operand& from, Int count, Site site);
void copy_padded(const Operand& to, const Operand& from, Blocks blocks, Padding padding, bool is_wide, Site site);
void copy_to_fractals(const Operand& to, const Operand& from, const Fractals& shape, Site site);

// The vector unit.

struct Mask {
    const uint64_t* bits = nullptr;
    Int leading = 0;
    template <class T> requires tilex::Integer<T> || (__is_enum(T))
    constexpr Mask(T count) : leading(count) {}
    constexpr Mask(const uint64_t* bits) : bits(bits) {}
};

// Which lanes an instruction works on: the first `count`, or a mask for each repeat.
struct Lanes {
    Mask mask;
    Int repeats;
    bool is_count, sets_mask;
};
constexpr Lanes first(Int count, bool sets_mask = true) { return {count, 1, true, sets_mask}; }
constexpr Lanes masked(Mask mask, Int repeats, bool sets_mask = true) { return {mask, repeats, false, sets_mask}; }
void set_counter_mode(bool on);
void set_mask(uint64_t high, uint64_t low);
void set_leading_mask(Int count, Site site);
void set_dequant_scale(float scale);

enum class Op {
    Add, Sub, Mul, Div, Max, Min, And, Or, Not, ShiftLeft, ShiftRight, Abs, Exp, Ln, Sqrt, Rsqrt, Reciprocal, Relu,
    LeakyRelu, AddRelu, SubRelu, MulAddDst, FusedMulAdd, MulAddRelu, Copy,
};
void arithmetic(Op op, const Operand& to, const Operand& a, const Operand& b, Lanes lanes, Call call);
void cast(const Operand& to, const Operand& from, RoundMode mode, Lanes lanes, Site site);
uint64_t cast_scalar(Type to, const Operand& from, RoundMode mode);
void compare(const Operand& to, const Operand& a, const Operand& b, CMPMODE mode, Lanes lanes, Call call);
void select(const Operand& to, Operand bits, const Operand& a, const Operand& b, SELMODE mode, Lanes lanes, Site site);

// `group` is what one result covers.
enum class Group { Pair, Block, Repeat };
void reduce_groups(ReduceType how, Group group, const Operand& to, const Operand& from, ReduceOrder order, Lanes lanes,
                   Call call);
void reduce_all(ReduceType how, const Operand& to, const Operand& from, const Place& work, bool with_index, Lanes lanes,
                Call call);
uint64_t last_sum();

void broadcast_blocks(const Operand& to, const Operand& from, Int repeats, Site site);
void gather(const Operand& to, const Operand& from, const Operand& offsets, Int base, Lanes lanes, Site site);
Int gather_mask(const Operand& to, const Operand& from, const Operand& pattern, Lanes lanes, Site site);
void progression(const Operand& to, const Operand& start, const Operand& step, Lanes lanes, Call call);
void transpose(const Operand& to, const Operand& from, Site site);
void transpose_blocks(const Place* to, const Place* from, Type type, Int repeats, Int to_stride, Int from_stride,
                      Site site);
// The tensor that a raw pointer from `expose` names.
Place place_at(uint64_t pointer);

// The library's routines. Without a work tensor they use the free end of UB.
void library_map(double (*function)(double, double), unsigned types, const Operand& to, const Operand& a,
                 const Operand& b, const Place* work, Int count, Call call);
void library_broadcast(const Operand& to, const Operand& from, const Place* work, Int rows, Int columns, Int from_rows,
                       Int from_columns, Site site);
void library_scan(const Operand& to, const Operand* last_row, const Operand& from, const Place* work, Int rows,
                  Int columns, bool along_rows, Site site);
void library_reduce(ReduceType how, const Operand& to, const Operand& from, const Place* work, Int rows, Int columns,
                    Int pitch, bool along_rows, Call call);

// The cube unit.

struct Load { Int start, repeats, source_stride, target_gap, fractal_gap; bool transposes, squares, descends; };
struct Product { Int m, n, k; bool from_zero, from_bias, aligns_k, unit_flag; };
struct Drain { Int rows, columns, source_stride, target_stride, matrices, source_matrix, target_matrix;
               Type type; bool row_major, relu, unit_flag; };
void load_fractals(const Operand& to, const Operand& from, const Load& load, Call call);
void fill_fractals(const Operand& to, Int repeats, Int blocks, Int gap, uint64_t bits, Site site);
void multiply(const Operand& c, const Operand& a, const Operand& b, const Operand* bias, const Product& shape,
              Site site);
void fixpipe(const Operand& to, const Operand& from, const Drain& drain, Site site);

}  // namespace model
}  // namespace AscendC
