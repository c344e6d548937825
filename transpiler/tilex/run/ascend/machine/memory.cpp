// Every access to memory: its bounds, its order against earlier ones, and whether its bytes are defined.
#include "state.h"

namespace AscendC::model {

Shadow::Shadow(Int bytes)
    : cells((Cell*)calloc(bytes / block_bytes + 1, sizeof(Cell))),
      pieces((std::vector<Cell>**)calloc(bytes / block_bytes + 1, sizeof(void*))) {}

void Shadow::clear(Int bytes) {
    for (Int block = 0; block < ceil_div(bytes, block_bytes); block++) {
        cells[block] = {};
        delete std::exchange(pieces[block], nullptr);
    }
}

// With `merges`, the visit leaves all cells alike, so the pieces of a block that it covers become one again.
template <class Visit>
void Shadow::each(Int from, Int to, bool merges, Visit visit) {
    for (Int block = from / block_bytes, base = block * block_bytes; base < to; block++, base += block_bytes) {
        Int first = std::max<Int>(from - base, 0), last = std::min(to - base, block_bytes);
        std::vector<Cell>*& split = pieces[block];
        if (!split && last - first == block_bytes) {
            visit(cells[block], base, block_bytes);
            continue;
        }
        if (!split) split = new std::vector<Cell>(1, cells[block]);
        if (size_t needed = block_bytes >> __builtin_ctz(first | last); needed > split->size()) {
            std::vector<Cell> finer(needed);
            for (size_t k = 0; k < needed; k++) finer[k] = (*split)[k * split->size() / needed];
            split->swap(finer);
        }
        Int unit = block_bytes / split->size();
        for (Int at = first; at < last; at += unit) visit((*split)[at / unit], base + at, unit);
        if (merges && last - first == block_bytes) {
            cells[block] = split->front();
            delete std::exchange(split, nullptr);
        }
    }
}

static Stamp stamp_now(Mode mode) { return {now.number, core->id, uint32_t(now.call.site.line), now.pipe, mode}; }

[[gnu::always_inline]] static inline bool is_complete(const Stamp& stamp) {
    if (stamp.core == core->id && stamp.number <= core->clocks[now.pipe][stamp.pipe]) return true;
    if (stamp.number <= launch_start) return true;
    return stamp.core < core->remote.size() && stamp.number <= core->remote[stamp.core][stamp.pipe];
}

// The vendor's compiler orders the vector unit with itself, and the scalar unit with the other pipes of a vector core.
static bool compiler_orders(pipe_t earlier, pipe_t later) {
    bool is_covered = earlier == PIPE_S || later == PIPE_S || (earlier == PIPE_V && later == PIPE_V);
    return auto_sync && core->identity.is_vector && is_covered;
}

// An access meets an earlier one that nothing has ordered it after.
static void resolve(const Stamp& earlier, Mode mode, Memory memory, const char* where, Int byte) {
    const char *verb = mode == Read ? "reads" : "writes", *past = earlier.mode == Read ? "read" : "wrote";
    pipe_t pipe = pipe_t(earlier.pipe);
    if (earlier.number == now.number) {
        if (mode == Read && !now.may_read_own_result)
            fail("race", "reads byte %lld of %s, which an earlier repeat of the same instruction wrote",
                 (long long)byte, where);
    } else if (earlier.core != core->id) {
        fail("race", "%s byte %lld of %s, which another core %s at line %d with nothing to order them", verb,
             (long long)byte, where, past, earlier.line);
    } else if (compiler_orders(pipe, now.pipe)) {
        Clock clock{};
        clock[pipe] = earlier.number;
        learn(now.pipe, clock);
    } else if (memory != L0C || !(now.interlocked >> pipe & 1)) {
        const char *before = pipe_names[pipe], *after = pipe_names[now.pipe];
        char need[40];
        snprintf(need, sizeof need, pipe == now.pipe ? "PipeBarrier<PIPE_%s>" : "%s_%s flag", before, after);
        fail("sync", "%s byte %lld of %s, which pipe %s %s at line %d, with no %s in between", verb, (long long)byte,
             where, before, past, earlier.line, need);
    }
}

[[gnu::always_inline]] static inline void note(Cell& cell, const Stamp& stamp) {
    Stamp* oldest = cell.others;
    for (Stamp& other : cell.others) {
        if (other.core == stamp.core && other.pipe == stamp.pipe && other.mode == stamp.mode)
            return void(other = stamp);
        if (other.number < oldest->number) oldest = &other;
    }
    *oldest = stamp;
}

// `rewrites` tells whether a store leaves some bytes as they are. Stores of one value need no order.
template <class Rewrites>
static void order(Shadow& shadow, Int from, Int to, Mode mode, Memory memory, const char* where, Rewrites rewrites) {
    Stamp stamp = stamp_now(mode);
    shadow.each(from, to, mode == Write, [&](Cell& cell, Int at, Int bytes) {
        if (!is_complete(cell.write) && !rewrites(at, bytes)) resolve(cell.write, mode, memory, where, at);
        if (mode != Read || memory == Global)
            for (const Stamp& other : cell.others)
                if (other.number && other.mode != mode && !is_complete(other)) resolve(other, mode, memory, where, at);
        if (mode == Write) cell = {stamp};
        else note(cell, stamp);
    });
}

// On the chip.

static Bank& bank_of(Memory memory) {
    auto& bank = core->banks[memory];
    if (!bank) bank = std::make_unique<Bank>(capacities[memory]);
    return *bank;
}

void require_place(const Place& at, Memory memory, Int alignment, const char* role) {
    if (at.memory == Nowhere) fail("uninit", "is given a tensor that was never allocated as its %s", role);
    if (at.memory != memory)
        fail("type", "needs its %s in %s, not in %s", role, memory_names[memory], memory_names[at.memory]);
    if (at.address % alignment)
        fail("align", "has its %s %lld B past a %lld B boundary", role, (long long)(at.address % alignment),
             (long long)alignment);
}

static Bank& reach(const Place& at, Int from, Int bytes, Mode mode) {
    if (at.memory == Nowhere) fail("uninit", "is given a tensor that was never allocated");
    if (at.slot && at.slot->state == Slot::Free) fail("sync", "uses a tensor after FreeTensor");
    if (from < at.begin || from + bytes > at.end)
        fail("bounds", "reaches bytes %lld to %lld of a tensor of %lld B in %s", (long long)(from - at.begin),
             (long long)(from + bytes - at.begin), (long long)(at.end - at.begin), memory_names[at.memory]);
    Bank& bank = bank_of(at.memory);
    bank.used = std::max(bank.used, from + bytes);
    order(bank.shadow, from, from + bytes, mode, at.memory, memory_names[at.memory], [](Int, Int) { return false; });
    return bank;
}

void clobber(const Place& at, Int offset, Int bytes) {
    memset(reach(at, at.address + offset, bytes, Write).garbage.data() + at.address + offset, 0xFF, bytes);
}

void forget(const Place& at) { memset(bank_of(at.memory).garbage.data() + at.begin, 0xFF, at.end - at.begin); }

uint64_t expose(const Place& at) {
    if (at.memory == Nowhere) return 0;
    Bank& bank = bank_of(at.memory);
    bank.used = std::max(bank.used, at.end);
    memset(bank.garbage.data() + at.begin, 0, at.end - at.begin);
    return uint64_t(bank.data.data()) + at.address;
}

Place place_at(uint64_t pointer) { return {UB, Int(pointer - uint64_t(bank_of(UB).data.data())), 0, capacities[UB]}; }

// Global memory.

// A line that the scalar unit has written. While it is only in that core's cache, `bytes` marks those written.
struct Line {
    Stamp stamp;
    uint64_t bytes;
};

struct Buffer {
    struct Reading {
        Int from, to;
        Stamp stamp;
    };
    const tilex::Region* region;
    // Most buffers are only read, so reads are merely listed until the first write.
    std::vector<Reading> readings;
    std::unique_ptr<Shadow> shadow;
    std::unordered_map<Int, Line> lines;
    // Empty unless this is scratch memory.
    std::vector<uint8_t> garbage;

    Shadow& tracked() {
        if (!shadow) shadow = std::make_unique<Shadow>(region->bytes);
        for (const Reading& reading : std::exchange(readings, {}))
            shadow->each(reading.from, reading.to, false, [&](Cell& cell, Int, Int) { note(cell, reading.stamp); });
        return *shadow;
    }
};

static std::map<const tilex::Region*, Buffer> buffers;

static Buffer& locate(Int address, Int bytes) {
    const tilex::Region* region = tilex::region_near((void*)address);
    if (!region) fail("bounds", "reaches an address that is far outside every buffer, or a null pointer");
    if (!region->bytes && region >= tilex::regions + tilex::given_regions)
        fail("input", "reaches %s, which the inputs and the launch file leave out", region->name);
    if (Int from = address - Int(region->data); from < 0 || from + bytes > Int(region->bytes))
        fail("bounds", "reaches bytes %lld to %lld of %s, which has %zu", (long long)from, (long long)(from + bytes),
             region->name, region->bytes);
    Buffer& buffer = buffers[region];
    buffer.region = region;
    return buffer;
}

void* scratch(const char* name, Int bytes) {
    char* data = tilex::guarded(name, std::max<Int>(bytes, 1));
    memset(data, 0, bytes);
    locate(Int(data), bytes).garbage.assign(std::max<Int>(bytes, 1), 0xFF);
    return data;
}

void* global_copy(const char* name, const void* data, Int bytes) {
    Int padded = round_up(bytes, block_bytes);
    return memcpy(memset(tilex::guarded(name, padded), 0, padded), data, bytes);
}

void fill_global(void* data, int byte, Int bytes, Site site) {
    now.call = {"aclrtMemsetAsync", site};
    Buffer& buffer = locate(Int(data), bytes);
    memset(data, byte, bytes);
    if (!buffer.garbage.empty()) memset(&buffer.garbage[(char*)data - buffer.region->data], 0, bytes);
}

void end_launch_in_memory() {
    for (auto& [region, buffer] : buffers) buffer.lines.clear(), buffer.readings.clear();
}

static uint64_t bytes_in_line(Int line, Int from, Int to) {
    Int first = std::max<Int>(from - line * line_bytes, 0), last = std::min(to - line * line_bytes, line_bytes);
    return ~0ull >> (line_bytes - (last - first)) << first;
}

[[noreturn]] static void fail_shared_line(const Buffer& buffer, Int line, const Stamp& other) {
    fail("race",
         "writes the 64 B line at byte %lld of %s, as another core does at line %d; a scalar store writes back "
         "its whole line",
         (long long)(line * line_bytes), buffer.region->name, other.line);
}

// Checks an access against the lines that scalar stores have touched.
static void respect_lines(Buffer& buffer, Int from, Int to, Mode mode, const uint8_t* data) {
    if (buffer.lines.empty()) return;
    for (Int line = from / line_bytes; line * line_bytes < to; line++) {
        auto found = buffer.lines.find(line);
        if (found == buffer.lines.end()) continue;
        auto& [stamp, dirty] = found->second;
        uint64_t touched = bytes_in_line(line, from, to);
        bool is_own = stamp.core == core->id;
        if (is_own && now.pipe == PIPE_S) continue;
        if (!is_own && mode != Read && (dirty || !is_complete(stamp))) {
            bool repeats = mode == Write && !(touched & ~dirty) && !memcmp(buffer.region->data + from, data, to - from);
            if (!repeats) fail_shared_line(buffer, line, stamp);
        } else if (mode == Read ? dirty & touched : dirty) {
            fail(is_own ? "sync" : "race",
                 "meets the line at byte %lld of %s, which line %d left in a scalar cache "
                 "without DataCacheCleanAndInvalid",
                 (long long)(line * line_bytes), buffer.region->name, stamp.line);
        }
    }
}

static void read_global(Int address, Int bytes, uint8_t* data, uint8_t* garbage) {
    Buffer& buffer = locate(address, bytes);
    Int from = address - Int(buffer.region->data);
    respect_lines(buffer, from, from + bytes, Read, nullptr);
    if (!buffer.shadow && buffer.readings.size() < 1 << 22)
        buffer.readings.push_back({from, from + bytes, stamp_now(Read)});
    else order(buffer.tracked(), from, from + bytes, Read, Global, buffer.region->name, [](Int, Int) { return false; });
    memcpy(data, (void*)address, bytes);
    buffer.garbage.empty() ? memset(garbage, 0, bytes) : memcpy(garbage, &buffer.garbage[from], bytes);
    counts.bytes_read += bytes;
}

static void combine(Mode mode, Type type, uint8_t* memory, const uint8_t* data, Int count) {
    for (Int k = 0; k < count; k++) {
        double a = number_at(type, memory, k), b = number_at(type, data, k);
        put_number(type, memory, k, mode == AtomicAdd ? a + b : a != a || (mode == AtomicMax ? a > b : a < b) ? a : b);
    }
}

static void write_global(Int address, Int bytes, const uint8_t* data, const uint8_t* garbage) {
    Buffer& buffer = locate(address, bytes);
    const char* name = buffer.region->name;
    Int from = address - Int(buffer.region->data);
    Mode mode = now.pipe == PIPE_S ? Write : core->store_mode;
    if (buffer.garbage.empty() && any_set(garbage, bytes)) {
        Int at = std::find_if(garbage, garbage + bytes, [](uint8_t bits) { return bits; }) - garbage;
        fail("uninit", "stores garbage to byte %lld of %s: it comes from memory that nothing wrote",
             (long long)(from + at), name);
    }
    respect_lines(buffer, from, from + bytes, mode, data);
    auto rewrites = [&](Int at, Int size) {
        return mode == Write && !memcmp(buffer.region->data + at, data + at - from, size);
    };
    order(buffer.tracked(), from, from + bytes, mode, Global, name, rewrites);
    if (mode == Write) memcpy((void*)address, data, bytes);
    else combine(mode, core->atomic_type, (uint8_t*)address, data, bytes / size_of(core->atomic_type));
    if (!buffer.garbage.empty())
        for (Int k = 0; k < bytes; k++)
            buffer.garbage[from + k] = garbage[k] | (mode == Write ? 0 : buffer.garbage[from + k]);
    counts.bytes_written += bytes;
}

void read(const Place& at, Int offset, Int bytes, uint8_t* data, uint8_t* garbage) {
    Int from = at.address + offset;
    if (!bytes) return;
    if (at.memory == Global) return read_global(from, bytes, data, garbage);
    Bank& bank = reach(at, from, bytes, Read);
    memcpy(data, &bank.data[from], bytes);
    memcpy(garbage, &bank.garbage[from], bytes);
}

void write(const Place& at, Int offset, Int bytes, const uint8_t* data, const uint8_t* garbage) {
    Int from = at.address + offset;
    if (!bytes) return;
    if (at.memory == Global) return write_global(from, bytes, data, garbage);
    Bank& bank = reach(at, from, bytes, Write);
    memcpy(&bank.data[from], data, bytes);
    memcpy(&bank.garbage[from], garbage, bytes);
}

// The scalar unit.

static void issue_scalar(const Place& at, Int offset, int bytes, Call call) {
    issue(PIPE_S, call);
    counts.scalar_accesses++;
    if (at.memory != Global && !core->identity.is_vector) fail("type", "reaches only global memory on a cube core");
    Place element = at;
    element.address += offset;
    require_place(element, at.memory == Global ? Global : UB, bytes, "element");
}

// The scalar cache does not see what others write to a line after fetching it.
static void go_through_cache(const Place& at, Int offset, int bytes, Mode mode) {
    Buffer& buffer = locate(at.address + offset, bytes);
    Int from = at.address + offset - Int(buffer.region->data), line = from / line_bytes, start = line * line_bytes;
    uint32_t fetched = core->cached_lines.try_emplace(Int(buffer.region->data) + start, now.number).first->second;
    if (!buffer.shadow && mode == Read) return;
    auto held = buffer.lines.find(line);
    if (mode == Write && held != buffer.lines.end() && held->second.bytes) return;
    Int first = mode == Read ? from : start;
    Int last = mode == Read ? from + bytes : std::min<Int>(start + line_bytes, buffer.region->bytes);
    buffer.tracked().each(first, last, false, [&](Cell& cell, Int, Int) {
        for (const Stamp& other : {cell.write, cell.others[0], cell.others[1], cell.others[2]}) {
            if (other.mode == Read || (other.core == core->id && other.pipe == PIPE_S)) continue;
            if (other.core != core->id && !is_complete(other)) {
                if (mode == Write && other.pipe != PIPE_S) fail_shared_line(buffer, line, other);
            } else if (other.number > fetched) {
                fail("sync",
                     "uses a cached line of %s that line %d has since written; it needs "
                     "DataCacheCleanAndInvalid",
                     buffer.region->name, other.line);
            }
        }
    });
}

// Garbage reads as the poison, which differs between runs, so that it shows if it reaches a result.
void get_value(const Place& at, Int offset, void* value, int bytes, Site site) {
    issue_scalar(at, offset, bytes, {"GetValue", site});
    uint8_t *data = (uint8_t*)value, garbage[line_bytes];
    require_range("an element size of", bytes, 1, line_bytes);
    if (at.memory == Global) go_through_cache(at, offset, bytes, Read);
    read(at, offset, bytes, data, garbage);
    if (!any_set(garbage, bytes)) return;
    static bool is_strict = tilex::setting("no_scalar_garbage");
    if (is_strict) fail("uninit", "reads memory that nothing wrote, and the results depend on it");
    for (int k = 0; k < bytes; k++)
        data[k] = (data[k] & ~garbage[k]) | ((tilex::poison == 0xFF ? 0xFF : 0x54) & garbage[k]);
}

void set_value(const Place& at, Int offset, const void* value, int bytes, Site site) {
    issue_scalar(at, offset, bytes, {"SetValue", site});
    const uint8_t defined[line_bytes] = {};
    require_range("an element size of", bytes, 1, line_bytes);
    if (at.memory == Global) go_through_cache(at, offset, bytes, Write);
    write(at, offset, bytes, (const uint8_t*)value, defined);
    if (at.memory != Global) return;
    Buffer& buffer = locate(at.address + offset, bytes);
    Int from = at.address + offset - Int(buffer.region->data);
    Line& line = buffer.lines[from / line_bytes];
    line = {stamp_now(Write), line.bytes | bytes_in_line(from / line_bytes, from, from + bytes)};
}

void flush_cache(const Place& at, bool everything, Site site) {
    issue(PIPE_S, {"DataCacheCleanAndInvalid", site});
    auto write_back = [](Int address) {
        Buffer& buffer = locate(address, 0);
        auto line = buffer.lines.find((address - Int(buffer.region->data)) / line_bytes);
        if (line != buffer.lines.end() && line->second.stamp.core == core->id) line->second.bytes = 0;
    };
    if (everything) {
        for (auto [address, fetched] : std::exchange(core->cached_lines, {})) write_back(address);
    } else {
        Int start = at.address - (at.address - Int(locate(at.address, 0).region->data)) % line_bytes;
        write_back(start);
        core->cached_lines.erase(start);
    }
    learn(PIPE_S, Clock{now.number});
}

}  // namespace AscendC::model
