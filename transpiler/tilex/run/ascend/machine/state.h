// What the parts of the machine share.
#pragma once
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "model.h"
#include "tilex_host.h"

namespace AscendC::model {

constexpr Int block_bytes = 32, repeat_bytes = 256, line_bytes = 64, fractal_bytes = 512;
constexpr Int max_repeats = 255, max_blocks = 4095;
constexpr int pipe_count = PIPE_ALL, event_ids = 8, cross_ids = 16, max_buffers = 64;
constexpr int vector_cores = 48, cube_cores = 24;
// What a kernel may use of each memory.
constexpr Int capacities[] = {188160, 524288 - 256, 65536, 65536, 131072, 1024};
constexpr const char* memory_names[] = {"UB",       "L1", "L0A", "L0B", "L0C", "the bias table", "global memory",
                                        "no memory"};
constexpr const char* pipe_names[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
constexpr const char* type_names[] = {"int4b_t",    "int8_t",   "uint8_t", "int16_t",  "uint16_t",
                                      "int32_t",    "uint32_t", "int64_t", "uint64_t", "half",
                                      "bfloat16_t", "float",    "bits",    "this type"};
constexpr int type_bits[] = {4, 8, 8, 16, 16, 32, 32, 64, 64, 16, 16, 32, 1, 64};

constexpr unsigned any_of(auto... types) { return ((1u << types) | ...); }
constexpr unsigned reals = any_of(F16, F32), numbers = reals | any_of(I16, I32);
constexpr unsigned words = numbers | any_of(U16, U32, BF16);
constexpr Int size_of(Type type) { return (type_bits[type] + 7) / 8; }
constexpr bool is_real(Type type) { return type >= F16 && type <= F32; }
constexpr Int ceil_div(Int a, Int b) { return (a + b - 1) / b; }
constexpr Int round_up(Int a, Int b) { return ceil_div(a, b) * b; }

// One access. Instructions are numbered in the order that they are issued, from 1.
struct Stamp {
    uint32_t number, core;
    uint32_t line : 24, pipe : 4, mode : 4;
};

// The last write of some bytes, and the reads and atomics since.
struct Cell {
    Stamp write, others[3];
};

// A cell for each 32 B block, split further where accesses cover part of one.
class Shadow {
    Cell* cells;
    std::vector<Cell>** pieces;

public:
    explicit Shadow(Int bytes);
    void clear(Int bytes);
    template <class Visit>
    void each(Int from, Int to, bool merges, Visit visit);
};

// An on-chip memory. A bit of `garbage` is set where the same bit of `data` is undefined.
struct Bank {
    std::vector<uint8_t> data, garbage;
    Shadow shadow;
    Int used = 0;
    explicit Bank(Int bytes) : data(bytes), garbage(bytes, 0xFF), shadow(bytes) {}
};

// For each pipe, the last of its instructions that is known to be complete.
using Clock = std::array<uint32_t, pipe_count>;
// The same for every core.
using Knowledge = std::vector<Clock>;

struct Flag {
    bool is_set;
    Clock clock;
    Site site;
};

struct Slot {
    enum { Free, Held, Queued } state;
    // Null once the buffer no longer counts against its position.
    const Queue* queue;
    TPosition position;
    Place at;
    // The flag that the next DeQue or AllocTensor waits for; the id is -1 if there is none.
    HardEvent event;
    Int event_id;
};

struct Core {
    Identity identity;
    uint32_t id;
    std::unique_ptr<Bank> banks[Global];
    // What each pipe knows of this core, and what all of them know of the others.
    Clock clocks[pipe_count];
    Knowledge remote;
    Flag flags[64][event_ids];
    // When the scalar cache fetched each line of global memory.
    std::unordered_map<Int, uint32_t> cached_lines;

    bool has_pipe;
    uint8_t events_taken[64];
    Int tops[Global];
    Slot slots[max_buffers];
    int slot_count, buffer_count;

    bool counts_lanes, has_pad_value, has_scale;
    uint64_t mask[2] = {~0ull, ~0ull}, pad_value, last_sum;
    float scale;
    Mode store_mode = Write;
    Type atomic_type = F32;
};

struct Counts {
    uint64_t bytes_read, bytes_written, copies, vector_instructions, vector_lanes, matrix_instructions, scalar_accesses;
    uint64_t barriers, full_barriers, flags, cores, ub_bytes;
};

// The instruction that is running.
struct Instruction {
    Call call;
    pipe_t pipe;
    uint32_t number;
    // Pipes whose earlier accesses to L0C the hardware orders by itself.
    unsigned interlocked;
    bool may_read_own_result;
};

inline Core* core;
inline Instruction now;
inline Counts counts;
inline Shape launch_shape;
// Every instruction up to this one belongs to an earlier launch.
inline uint32_t launch_start;
inline bool auto_sync;

[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(const char* kind, const char* format, ...);
void enter(Call call);
void issue(pipe_t pipe, Call call);
// Starts an instruction of the vector or the cube side. In a mixed kernel the other side's cores pass over it.
bool issue_on(bool vector_side, pipe_t pipe, Call call);
void learn(pipe_t pipe, const Clock& clock);
void require_range(const char* what, Int value, Int least, Int most);
void require_type(Type type, unsigned allowed);
void require_place(const Place& at, Memory memory, Int alignment, const char* role);

// Checked and ordered accesses, at an offset from a tensor's start.
void read(const Place& at, Int offset, Int bytes, uint8_t* data, uint8_t* garbage);
void write(const Place& at, Int offset, Int bytes, const uint8_t* data, const uint8_t* garbage);
// A write that leaves garbage.
void clobber(const Place& at, Int offset, Int bytes);
void forget(const Place& at);
void end_launch_in_memory();

// Bytes on their way between memories.
struct Bytes {
    std::vector<uint8_t> data, garbage;
    explicit Bytes(Int size) : data(size), garbage(size) {}
    Bytes(const Place& at, Int offset, Int size) : Bytes(size) { read(at, offset, size, data.data(), garbage.data()); }
    void store(const Place& at, Int offset) const { write(at, offset, data.size(), data.data(), garbage.data()); }
    void take(Int to, const Bytes& other, Int from, Int size) {
        memcpy(&data[to], &other.data[from], size);
        memcpy(&garbage[to], &other.garbage[from], size);
    }
};

inline bool any_set(const uint8_t* bytes, Int count) {
    return count > 0 && (bytes[0] || memcmp(bytes, bytes + 1, count - 1));
}

// Numbers.

float real_at(Type type, const uint8_t* data, Int index);
Int integer_at(Type type, const uint8_t* data, Int index);
double number_at(Type type, const uint8_t* data, Int index);
void put_real(Type type, uint8_t* data, Int index, float value);
// Integers wrap.
void put_integer(Type type, uint8_t* data, Int index, Int value);
void put_number(Type type, uint8_t* data, Int index, double value);
float rounded(Type type, float value);
inline float larger(float a, float b) { return a != a || a > b ? a : b; }
inline float smaller(float a, float b) { return a != a || a < b ? a : b; }

}  // namespace AscendC::model
