// How a vector instruction walks its operands: repeats, masks and strides.
#include "state.h"

namespace AscendC::model {

void set_counter_mode(bool on) { core->counts_lanes = on; }
void set_mask(uint64_t high, uint64_t low) { core->mask[0] = low, core->mask[1] = high; }
void set_dequant_scale(float scale) { core->has_scale = true, core->scale = scale; }

static uint64_t low_bits(Int count) { return count <= 0 ? 0 : count >= 64 ? ~0ull : (1ull << count) - 1; }

void set_leading_mask(Int count, Site site) {
    enter({"SetVectorMask", site});
    require_range("a mask of", count, 0, 128);
    set_mask(low_bits(count - 64), low_bits(count));
}

// One operand's share of one repeat. Gather's offsets for 128 lanes take twice the usual room.
struct Row {
    alignas(8) uint8_t data[2 * repeat_bytes], garbage[2 * repeat_bytes];
    bool has_garbage = false;
    Type type;
    // A scalar fills every lane once and for all.
    explicit Row(const Operand& operand) : type(operand.type) {
        memset(garbage, 0, sizeof garbage);
        memset(data, 0, sizeof data);
        if (operand.is_scalar && operand.bits)
            for (Int lane = 0; lane < repeat_bytes / size_of(type); lane++) put_integer(type, data, lane, operand.bits);
    }
    bool is_garbage(Int lane) const { return has_garbage && integer_at(type, garbage, lane); }
    void mark(Int lane, bool is_garbage) { put_integer(type, garbage, lane, -Int(is_garbage)); }
};

static bool issue_vector(Call call) {
    if (!issue_on(true, PIPE_V, call)) return false;
    counts.vector_instructions++;
    return true;
}

static void require_operand(const Operand& operand, const char* role, bool is_written = false) {
    if (operand.is_scalar) return;
    require_place(operand.at, UB, block_bytes, role);
    require_range("a block stride of", operand.block_stride, is_written, 65535);
    if (operand.repeat_stride == Operand::dense) return;
    if (operand.repeat_stride < 0) require_range("a repeat stride of", std::abs(operand.repeat_stride), 0, 255);
    require_range("a repeat stride of", operand.repeat_stride, 0, 65535);
}

class Walk {
    struct Run {
        Int first, last;
    };
    std::vector<Run> runs;
    Int count = -1;

    Int start_of(const Operand& operand) const {
        bool is_dense = operand.repeat_stride == Operand::dense;
        return repeat * (is_dense ? width * type_bits[operand.type] / 8 : operand.repeat_stride * block_bytes);
    }

    // Visits the active bytes, as an offset in the tensor, an offset in the row and a length.
    template <class Visit>
    void pieces(const Operand& operand, Visit visit) const {
        Int bits = type_bits[operand.type], start = start_of(operand);
        for (Run run : runs)
            for (Int at = run.first * bits / 8, end = ceil_div(run.last * bits, 8); at < end;) {
                Int stop = operand.block_stride == 1 ? end : std::min(end, round_up(at + 1, block_bytes));
                visit(start + at / block_bytes * operand.block_stride * block_bytes + at % block_bytes, at, stop - at);
                at = stop;
            }
    }

public:
    // Lanes in a repeat, the repeats, the present one, and the end of its active lanes.
    Int width, repeats, repeat = -1, top = 0;

    Walk(const Lanes& lanes, Int widest_bits, Int most_repeats = max_repeats) : width(repeat_bytes * 8 / widest_bits) {
        const Mask& mask = lanes.mask;
        if (lanes.is_count && lanes.sets_mask) {
            require_range("a count of", count = mask.leading, 0, INT32_MAX);
            set_counter_mode(false), set_mask(-1, -1);
        } else if (lanes.sets_mask && mask.bits) {
            if (width <= 64 && mask.bits[1])
                fail("capacity", "has mask bits past the %d lanes of a repeat", int(width));
            set_mask(mask.bits[1], mask.bits[0]);
        } else if (lanes.sets_mask && core->counts_lanes) {
            set_mask(0, mask.leading);
        } else if (lanes.sets_mask) {
            require_range("a mask of", mask.leading, 0, width);
            set_mask(low_bits(mask.leading - 64), low_bits(mask.leading));
        }
        if (core->counts_lanes) require_range("a count of", count = core->mask[0], 0, INT32_MAX);
        if (count >= 0) {
            repeats = ceil_div(count, width);
            return;
        }
        require_range("a repeat count of", lanes.repeats, 0, most_repeats);
        for (Int lane = 0; lane < std::min<Int>(width, 128); lane++) {
            if (!(core->mask[lane / 64] >> lane % 64 & 1)) continue;
            if (runs.empty() || top != lane) runs.push_back({lane, lane});
            top = runs.back().last = lane + 1;
        }
        repeats = runs.empty() ? 0 : lanes.repeats;
    }

    bool next() {
        if (++repeat >= repeats) return false;
        if (count >= 0) runs.assign(1, {0, top = std::min(width, count - repeat * width)});
        counts.vector_lanes += top;
        return true;
    }

    template <class Visit>
    void each_lane(Visit visit) const {
        for (Run run : runs)
            for (Int lane = run.first; lane < run.last; lane++) visit(lane);
    }

    void load(const Operand& operand, Row& row) const {
        if (operand.is_scalar) return;
        row.has_garbage = false;
        pieces(operand, [&](Int offset, Int at, Int bytes) {
            read(operand.at, offset, bytes, row.data + at, row.garbage + at);
            row.has_garbage |= any_set(row.garbage + at, bytes);
        });
    }

    void store(const Operand& operand, const Row& row) const {
        pieces(operand, [&](Int offset, Int at, Int bytes) {
            write(operand.at, offset, bytes, row.data + at, row.garbage + at);
        });
    }

    // Inside a repeat, a source is the destination block for block, or shares no block with it.
    void require_apart(const Operand& to, const Operand& from) const {
        if (from.is_scalar) return;
        Int distance = (to.at.address + start_of(to) - from.at.address - start_of(from)) / block_bytes;
        Int written = ceil_div(top * type_bits[to.type], repeat_bytes),
            taken = ceil_div(top * type_bits[from.type], repeat_bytes);
        if (distance > 7 * from.block_stride || -distance > 7 * to.block_stride) return;
        if (!distance && to.block_stride && to.block_stride == from.block_stride && written <= taken) return;
        for (Int i = 0; i < written; i++)
            for (Int j = 0; j < taken; j++)
                if (distance + i * to.block_stride == j * from.block_stride && (i != j || written > taken))
                    fail("race", "has a source and a destination that overlap in part");
    }
};

// A lane of the result is garbage if the same lane of any source is.
static void inherit_garbage(Row& result, Int lanes, std::initializer_list<const Row*> sources) {
    auto any = [&](auto test) { return std::any_of(sources.begin(), sources.end(), test); };
    if (!any([](const Row* row) { return row->has_garbage; })) return void(memset(result.garbage, 0, repeat_bytes));
    for (Int lane = 0; lane < lanes; lane++)
        result.mark(lane, any([&](const Row* row) { return row->is_garbage(lane); }));
}

}  // namespace AscendC::model
