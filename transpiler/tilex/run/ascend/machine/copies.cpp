// DataCopy and DataCopyPad.
#include "state.h"

namespace AscendC::model {

constexpr Int max_field = 65535;

void set_atomic(Mode mode, Type type, Site site) {
    enter({"SetAtomic", site});
    require_type(type, any_of(I8, I16, I32, F16, BF16, F32));
    core->atomic_type = type;
    if (mode != Read) core->store_mode = mode;
}

void set_pad_value(uint64_t bits) { core->has_pad_value = true, core->pad_value = bits; }

// Issues a copy on the pipe that joins its two memories.
static bool issue_copy(const Operand& to, const Operand& from, Int global_alignment, Call call) {
    constexpr struct {
        Memory from, to;
        pipe_t pipe;
    } paths[] = {
        {Global, UB, PIPE_MTE2}, {UB, Global, PIPE_MTE3}, {UB, UB, PIPE_V},
        {Global, L1, PIPE_MTE2}, {L1, Global, PIPE_MTE3}, {L1, BiasTable, PIPE_MTE1},
    };
    enter(call);
    for (auto [operand, role] : {std::pair(&to, "destination"), std::pair(&from, "source")}) {
        Memory memory = operand->at.memory;
        require_place(operand->at, memory,
                      memory == Global      ? global_alignment
                      : memory == BiasTable ? 64
                                            : block_bytes,
                      role);
    }
    for (auto& path : paths)
        if (path.from == from.at.memory && path.to == to.at.memory) {
            if (!issue_on(path.from == UB || path.to == UB, path.pipe, call)) return false;
            if (path.to == Global && core->store_mode != Write && core->atomic_type != to.type)
                fail("type", "stores %s while atomics are set for %s", type_names[to.type],
                     type_names[core->atomic_type]);
            (path.pipe == PIPE_V ? counts.vector_instructions : counts.copies)++;
            return true;
        }
    fail("type", "cannot copy from %s to %s", memory_names[from.at.memory], memory_names[to.at.memory]);
}

static void copy_to_bias_table(const Operand& to, const Operand& from, Blocks blocks) {
    Int source_bytes = blocks.length * 64, count = source_bytes / size_of(from.type);
    for (Int block = 0; block < blocks.count; block++) {
        Bytes source(from.at, block * (source_bytes + blocks.source_gap * block_bytes), source_bytes),
            target(count * 4);
        for (Int k = 0; k < count; k++) {
            put_number(to.type, target.data.data(), k, number_at(from.type, source.data.data(), k));
            put_integer(to.type, target.garbage.data(), k, -!!integer_at(from.type, source.garbage.data(), k));
        }
        target.store(to.at, block * (count * 4 + blocks.target_gap * 64));
    }
}

void copy(const Operand& to, const Operand& from, Blocks blocks, Site site) {
    if (!issue_copy(to, from, size_of(to.type), {"DataCopy", site})) return;
    require_range("blockCount", blocks.count, 0, max_blocks);
    require_range("blockLen", blocks.length, 0, max_field);
    require_range("srcStride", blocks.source_gap, 0, max_field);
    require_range("dstStride", blocks.target_gap, 0, max_field);
    if (to.at.memory == BiasTable) return require_type(to.type, any_of(F32, I32)), copy_to_bias_table(to, from, blocks);
    require_type(from.type, any_of(to.type));
    Int bytes = blocks.length * block_bytes, distance = std::abs(to.at.address - from.at.address);
    if (to.at.memory == from.at.memory && distance && distance < bytes)
        fail("race", "has a source and a destination that overlap in part");
    for (Int block = 0; block < blocks.count; block++)
        Bytes(from.at, block * (bytes + blocks.source_gap * block_bytes), bytes)
            .store(to.at, block * (bytes + blocks.target_gap * block_bytes));
}

// The length is rounded down to whole blocks.
void copy_count(const Operand& to, const Operand& from, Int count, Site site) {
    Int unit = to.at.memory == BiasTable ? 64 : block_bytes;
    // Of int4b_t, the vendor's library counts bytes.
    copy(to, from, {1, count * size_of(from.type) / unit, 0, 0}, site);
}

void copy_padded(const Operand& to, const Operand& from, Blocks blocks, Padding padding, bool is_wide, Site site) {
    if (!issue_copy(to, from, 1, {"DataCopyPad", site})) return;
    bool stores = to.at.memory == Global;
    Int size = size_of(to.type), length = blocks.length, most_gap = is_wide ? UINT32_MAX : max_field;
    require_place(stores ? from.at : to.at, UB, block_bytes, "local tensor");
    require_range("blockCount", blocks.count, 0, max_blocks);
    require_range("blockLen", length, 0, is_wide ? 2097151 : max_field);
    require_range("srcStride", blocks.source_gap, 0, most_gap);
    require_range("dstStride", blocks.target_gap, 0, most_gap);
    require_range("leftPadding", padding.left, 0, block_bytes / size);
    require_range("rightPadding", padding.right, 0, block_bytes / size);
    if (length % size) fail("align", "has blockLen %lld, which is not whole elements", (long long)length);
    if (size == 8 && padding.has_value && padding.value) fail("type", "can pad 64-bit elements only with 0");
    Int left = padding.left * size, slot = round_up(left + length + padding.right * size, block_bytes);
    if (!length) return;
    if (stores) {
        for (Int block = 0; block < blocks.count; block++)
            Bytes(from.at, block * (slot + blocks.source_gap * block_bytes), length)
                .store(to.at, block * (length + blocks.target_gap));
        return;
    }
    // The filler is the pad value only if some padding is asked for.
    bool is_defined = (padding.left || padding.right) && (padding.has_value || core->has_pad_value);
    Bytes row(slot);
    for (Int k = 0; k < slot; k++) {
        row.data[k] = (padding.has_value ? padding.value : core->pad_value) >> k % size * 8;
        row.garbage[k] = is_defined ? 0 : 0xFF;
    }
    for (Int block = 0; block < blocks.count; block++) {
        read(from.at, block * (length + blocks.source_gap), length, &row.data[left], &row.garbage[left]);
        row.store(to.at, block * (slot + blocks.target_gap * block_bytes));
    }
}

// Each row is cut into 32 B pieces, the last filled up with zeros.
void copy_to_fractals(const Operand& to, const Operand& from, const Fractals& shape, Site site) {
    if (!issue_copy(to, from, 1, {"DataCopy", site})) return;
    require_type(to.type, words | any_of(I8, U8));
    require_range("ndNum", shape.matrices, 0, max_blocks);
    require_range("nValue", shape.rows, 0, 16384);
    require_range("dValue", shape.columns, 0, max_field);
    if (!shape.matrices || !shape.rows || !shape.columns) return;
    require_range("srcNdMatrixStride", shape.source_matrix, 0, max_field);
    require_range("srcDValue", shape.source_row, 1, max_field);
    require_range("dstNzC0Stride", shape.target_column, 1, 16384);
    require_range("dstNzNStride", shape.target_row, 1, 16384);
    require_range("dstNzMatrixStride", shape.target_matrix, 0, max_field);
    Int size = size_of(to.type), length = shape.columns * size;
    Bytes line(round_up(length, block_bytes));
    for (Int matrix = 0; matrix < shape.matrices; matrix++)
        for (Int row = 0; row < shape.rows; row++) {
            read(from.at, (matrix * shape.source_matrix + row * shape.source_row) * size, length, line.data.data(),
                 line.garbage.data());
            Int start = matrix * shape.target_matrix * size + row * shape.target_row * block_bytes;
            for (Int at = 0; at < length; at += block_bytes)
                write(to.at, start + at * shape.target_column, block_bytes, &line.data[at], &line.garbage[at]);
        }
}

}  // namespace AscendC::model
