// The vector instructions that combine lanes.
#include "state.h"

namespace AscendC::model {

// What some lanes reduce to. An extreme has the position of its first occurrence.
struct Partial {
    float value = 0;
    Int index = -1;
    bool is_garbage = false;
};

static Partial joined(ReduceType how, Type type, const Partial& a, const Partial& b) {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    bool is_garbage = a.is_garbage || b.is_garbage;
    if (how == ReduceType::SUM) return {rounded(type, a.value + b.value), a.index, is_garbage};
    bool keeps = a.value != a.value || (how == ReduceType::MAX ? a.value >= b.value : a.value <= b.value);
    return {keeps ? a.value : b.value, keeps ? a.index : b.index, is_garbage};
}

// Reduces each `span` lanes of a repeat as a binary tree, and leaves the results at the front.
static void fold(ReduceType how, const Walk& walk, const Row& row, Int span, Partial* partials) {
    std::fill_n(partials, walk.width, Partial());
    walk.each_lane([&](Int lane) { partials[lane] = {real_at(row.type, row.data, lane), lane, row.is_garbage(lane)}; });
    for (Int count = walk.width / 2; count * span >= walk.width; count /= 2)
        for (Int k = 0; k < count; k++) partials[k] = joined(how, row.type, partials[2 * k], partials[2 * k + 1]);
}

static Int result_bytes(Type type, ReduceOrder order) {
    return order == ReduceOrder::ORDER_ONLY_INDEX ? 4
                                                  : size_of(type) * (order == ReduceOrder::ORDER_ONLY_VALUE ? 1 : 2);
}

static void store_partial(const Operand& to, Int offset, const Partial& partial, ReduceOrder order) {
    alignas(8) uint8_t data[8], garbage[8];
    bool index_leads = order == ReduceOrder::ORDER_INDEX_VALUE;
    put_real(to.type, data, index_leads, partial.value);
    if (order == ReduceOrder::ORDER_ONLY_INDEX) put_integer(U32, data, 0, partial.index);
    else put_integer(to.type, data, !index_leads, partial.index);
    memset(garbage, partial.is_garbage ? 0xFF : 0, sizeof garbage);
    write(to.at, offset, result_bytes(to.type, order), data, garbage);
}

void reduce_groups(ReduceType how, Group group, const Operand& to, const Operand& from, ReduceOrder order, Lanes lanes,
                   Call call) {
    if (!issue_vector(call)) return;
    require_type(to.type, reals);
    require_operand(from, "source");
    require_range("dstRepStride", to.repeat_stride, 0, 65535);
    if (group == Group::Pair && how != ReduceType::SUM) fail("type", "only adds on this chip");
    if (how == ReduceType::SUM || group != Group::Repeat) order = ReduceOrder::ORDER_ONLY_VALUE;
    Walk walk(lanes, type_bits[to.type]);
    Int span = group == Group::Pair ? 2 : group == Group::Block ? walk.width / 8 : walk.width;
    Int results = walk.width / span, size = result_bytes(to.type, order);
    require_place(to.at, UB, std::min(results * size, block_bytes), "destination");
    Row row(from);
    Partial partials[128];
    while (walk.next()) {
        walk.load(from, row);
        fold(how, walk, row, span, partials);
        for (Int k = 0; k < results; k++)
            if (partials[k].index >= 0)
                store_partial(to, (walk.repeat * to.repeat_stride * results + k) * size, partials[k], order);
    }
}

// Each round leaves a result for each repeat. Without the index, later rounds reuse the first one's room.
static Int work_bytes(ReduceType how, Type type, Int repeats, bool with_index) {
    Int bytes = 0;
    do {
        Int round = repeats * size_of(type) * (how == ReduceType::SUM ? 1 : 2);
        bytes += round_up(round, block_bytes);
        repeats = repeats > 1 ? ceil_div(round, repeat_bytes) : 0;
    } while (with_index && repeats > 0);
    return bytes;
}

void reduce_all(ReduceType how, const Operand& to, const Operand& from, const Place& work, bool with_index, Lanes lanes,
                Call call) {
    if (!issue_vector(call)) return;
    ReduceOrder order = with_index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE;
    require_type(to.type, reals);
    require_operand(from, "source");
    require_place(work, UB, block_bytes, "work tensor");
    require_place(to.at, UB, result_bytes(to.type, order), "destination");
    Walk walk(lanes, type_bits[to.type], INT32_MAX);
    Int pitch = from.repeat_stride == Operand::dense ? walk.width : from.repeat_stride * walk.width / 8;
    Row row(from);
    Partial total, partials[128];
    while (walk.next()) {
        walk.load(from, row);
        fold(how, walk, row, walk.width, partials);
        partials[0].index += walk.repeat * pitch;
        total = joined(how, to.type, total, partials[0]);
    }
    if (total.index < 0) return;
    if (with_index && to.type == F16) require_range("an index of", total.index, 0, 65535);
    if (how != ReduceType::SUM || !lanes.is_count) clobber(work, 0, work_bytes(how, to.type, walk.repeats, with_index));
    store_partial(to, 0, total, order);
    if (how == ReduceType::SUM) put_real(to.type, (uint8_t*)&core->last_sum, 0, total.value);
}

uint64_t last_sum() { return core->last_sum; }

}  // namespace AscendC::model
