// The vector instructions that move elements between lanes.
#include "state.h"

namespace AscendC::model {

static void require_distinct(const Place& to, const Place& from) {
    if (to.address == from.address) fail("race", "may not write over its source");
}

void broadcast_blocks(const Operand& to, const Operand& from, Int repeats, Site site) {
    if (!issue_vector({"Brcb", site})) return;
    require_type(to.type, words);
    require_operand(to, "destination", true), require_operand(from, "source");
    require_range("a repeat count of", repeats, 0, max_repeats);
    require_distinct(to.at, from.at);
    Int size = size_of(to.type);
    Bytes block(block_bytes);
    for (Int repeat = 0; repeat < repeats; repeat++) {
        Bytes source(from.at, repeat * 8 * size, 8 * size);
        for (Int k = 0; k < 8; k++) {
            for (Int at = 0; at < block_bytes; at += size) block.take(at, source, k * size, size);
            block.store(to.at, (repeat * to.repeat_stride + k * to.block_stride) * block_bytes);
        }
    }
}

void gather(const Operand& to, const Operand& from, const Operand& offsets, Int base, Lanes lanes, Site site) {
    if (!issue_vector({"Gather", site})) return;
    require_type(to.type, words);
    require_operand(to, "destination", true), require_operand(from, "source"), require_operand(offsets, "offsets");
    require_distinct(to.at, from.at);
    Int size = size_of(to.type);
    Row places(offsets), result(to);
    for (Walk walk(lanes, type_bits[to.type]); walk.next();) {
        walk.load(offsets, places);
        walk.each_lane([&](Int lane) {
            Int offset = base + integer_at(U32, places.data, lane);
            if (places.is_garbage(lane)) fail("uninit", "uses an offset that is garbage, in lane %d", int(lane));
            if (offset % size) fail("align", "has an offset of %lld B, which is not whole elements", (long long)offset);
            read(from.at, offset, size, result.data + lane * size, result.garbage + lane * size);
        });
        walk.store(to, result);
    }
}

// A repeat covers `lanes.mask.leading` elements here, even in counter mode.
Int gather_mask(const Operand& to, const Operand& from, const Operand& pattern, Lanes lanes, Site site) {
    if (!issue_vector({"GatherMask", site})) return 0;
    require_type(to.type, words);
    require_operand(to, "destination"), require_operand(from, "source"), require_operand(pattern, "pattern");
    require_range("repeatTimes", lanes.repeats, 0, 65535);
    require_range("a mask of", lanes.mask.leading, 0, capacities[UB]);
    if (pattern.is_scalar) require_range("a pattern of", pattern.bits, 1, 7);
    else require_type(pattern.type, size_of(to.type) == 2 ? any_of(U16) : any_of(U32));
    constexpr uint8_t built_in[] = {0, 0x55, 0xAA, 0x11, 0x22, 0x44, 0x88, 0xFF};
    Int size = size_of(to.type), count = lanes.mask.leading, kept = 0;
    for (Int repeat = 0; repeat < lanes.repeats; repeat++) {
        Bytes bits(ceil_div(count, 8)), result(count * size);
        if (pattern.is_scalar) std::ranges::fill(bits.data, built_in[pattern.bits]);
        else bits = Bytes(pattern.at, repeat * pattern.repeat_stride * block_bytes, ceil_div(count, 8));
        Int filled = 0;
        for (Int lane = 0, at = 0; lane < count; lane++, at += size) {
            if (integer_at(Bit, bits.garbage.data(), lane))
                fail("uninit", "uses a pattern that is garbage, in lane %d", int(lane));
            if (!integer_at(Bit, bits.data.data(), lane)) continue;
            Int block = repeat * from.repeat_stride + at / block_bytes * from.block_stride;
            read(from.at, block * block_bytes + at % block_bytes, size, &result.data[filled], &result.garbage[filled]);
            filled += size;
        }
        write(to.at, kept * size, filled, result.data.data(), result.garbage.data());
        kept += filled / size;
    }
    set_counter_mode(false);
    return kept;
}

static Bytes transposed(const Bytes& source, Int rows, Int columns, Int size) {
    Bytes result(rows * columns * size);
    for (Int row = 0; row < rows; row++)
        for (Int column = 0; column < columns; column++)
            result.take((column * rows + row) * size, source, (row * columns + column) * size, size);
    return result;
}

void transpose(const Operand& to, const Operand& from, Site site) {
    if (!issue_vector({"Transpose", site})) return;
    require_type(to.type, any_of(I16, U16, F16));
    require_operand(to, "destination"), require_operand(from, "source");
    transposed(Bytes(from.at, 0, fractal_bytes), 16, 16, 2).store(to.at, 0);
}

// With one repeat, the strides move the only blocks; with more, the first repeat starts at the given addresses.
void transpose_blocks(const Place* to, const Place* from, Type type, Int repeats, Int to_stride, Int from_stride,
                      Site site) {
    if (!issue_vector({"TransDataTo5HD", site})) return;
    require_type(type, numbers | any_of(U16, U32));
    require_range("repeatTimes", repeats, 0, max_repeats);
    for (int k = 0; k < 16; k++)
        require_operand({to[k], type}, "destination"), require_operand({from[k], type}, "source");
    for (Int repeat = 0; repeat < repeats; repeat++) {
        Int step = (repeats == 1 ? 1 : repeat) * block_bytes;
        Bytes source(fractal_bytes);
        for (int k = 0; k < 16; k++)
            read(from[k], step * from_stride, block_bytes, &source.data[k * block_bytes],
                 &source.garbage[k * block_bytes]);
        Bytes result = transposed(source, 16, block_bytes / size_of(type), size_of(type));
        for (int k = 0; k < 16; k++)
            write(to[k], step * to_stride, block_bytes, &result.data[k * block_bytes],
                  &result.garbage[k * block_bytes]);
    }
}

}  // namespace AscendC::model
