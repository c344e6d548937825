// The cube unit. A fractal is 16 rows of 32 B. L0A holds fractals row by row (ZZ), L0B holds those of the
// transposed matrix along n (ZN), and L0C holds columns of 16 results, each column whole (NZ).
#include "state.h"

namespace AscendC::model {

constexpr Int side = 16, result_row_bytes = side * 4;

// A square of elements from its fractals: two of 32-bit elements lie side by side, two of 8-bit ones are stacked.
static Int place_in_square(Int row, Int column, Int size) {
    Int width = block_bytes / size;
    return column / width * fractal_bytes + row * block_bytes + column % width * size;
}

void load_fractals(const Operand& to, const Operand& from, const Load& load, Call call) {
    bool is_global = from.at.memory == Global;
    if (!issue_on(false, is_global ? PIPE_MTE2 : PIPE_MTE1, call)) return;
    counts.copies++;
    Memory target = to.at.memory == L0B || (is_global && to.at.memory == L1) ? to.at.memory : L0A;
    require_place(to.at, target, target == L1 ? block_bytes : fractal_bytes, "destination");
    if (!is_global) require_place(from.at, L1, block_bytes, "source");
    require_type(to.type, words | any_of(I8, U8));
    require_range("repeatTimes", load.repeats, 0, max_repeats);
    require_range("startIndex", load.start, 0, max_field);
    require_range("srcStride", load.source_stride, 0, max_field);
    require_range("dstGap", load.target_gap, 0, max_field);
    require_range("dstFracGap", load.fractal_gap, 0, max_field);
    Int size = size_of(to.type), edge = size == 1 ? 32 : side,
        bytes = load.squares ? edge * edge * size : fractal_bytes;
    if (load.transposes && (is_global || (!load.squares && size != 2)))
        fail("type", "transposes only 16-bit elements, from L1");
    for (Int repeat = 0; repeat < load.repeats; repeat++) {
        Int index = load.start + (load.descends ? -repeat : repeat) * load.source_stride;
        Bytes source(from.at, index * bytes, bytes), result = source;
        for (Int k = 0; load.transposes && k < edge * edge; k++)
            result.take(place_in_square(k % edge, k / edge, size), source, place_in_square(k / edge, k % edge, size),
                        size);
        for (Int at = 0; at < bytes; at += fractal_bytes)
            write(to.at, repeat * (1 + load.target_gap) * fractal_bytes + at * (1 + load.fractal_gap), fractal_bytes,
                  &result.data[at], &result.garbage[at]);
    }
}

void fill_fractals(const Operand& to, Int repeats, Int blocks, Int gap, uint64_t bits, Site site) {
    bool in_l1 = to.at.memory == L1;
    if (!issue_on(false, in_l1 ? PIPE_MTE2 : PIPE_MTE1, {"InitConstValue", site})) return;
    counts.copies++;
    Int unit = in_l1 ? block_bytes : fractal_bytes;
    require_place(to.at, in_l1 || to.at.memory == L0B ? to.at.memory : L0A, unit, "destination");
    require_type(to.type, words);
    require_range("repeatTimes", repeats, 0, 32767), require_range("blockNum", blocks, 0, 32767),
        require_range("dstGap", gap, 0, 32767);
    Bytes filled(blocks * unit);
    for (Int k = 0; k < blocks * unit / size_of(to.type); k++) put_integer(to.type, filled.data.data(), k, bits);
    for (Int repeat = 0; repeat < repeats; repeat++) filled.store(to.at, repeat * (blocks + gap) * unit);
}

// The rows of A, or the columns of B, each laid out along k.
template <class T>
struct Lines {
    std::vector<T> values;
    std::vector<char> is_garbage;

    // `place` gives the offset of a line's piece of 32 B.
    template <class Locate>
    Lines(const Operand& operand, Int lines, Int k, Locate place) : values(lines * k), is_garbage(lines) {
        Int size = size_of(operand.type), width = block_bytes / size;
        alignas(8) uint8_t data[block_bytes], garbage[block_bytes];
        for (Int line = 0; line < lines; line++)
            for (Int at = 0; at < k; at += width) {
                Int count = std::min(width, k - at);
                read(operand.at, place(line, at / width), block_bytes, data, garbage);
                is_garbage[line] |= any_set(garbage, count * size);
                for (Int j = 0; j < count; j++) values[line * k + at + j] = number_at(operand.type, data, j);
            }
    }
};

template <class T>
static void multiply_as(const Operand& c, const Operand& a, const Operand& b, const Operand* bias,
                        const Product& shape) {
    Int m = shape.m, n = shape.n, k = shape.k, width = block_bytes / size_of(a.type);
    Int pieces = ceil_div(shape.aligns_k && a.type == F32 ? round_up(k, side) : k, width), strips = ceil_div(n, side);
    // With one row, A is a plain vector.
    Lines<T> rows(a, m, k, [&](Int row, Int piece) {
        return m == 1 ? piece * block_bytes : (row / side * pieces + piece) * fractal_bytes + row % side * block_bytes;
    });
    Lines<T> columns(b, n, k, [&](Int column, Int piece) {
        return (piece * strips + column / side) * fractal_bytes + column % side * block_bytes;
    });
    for (Int strip = 0; strip < strips; strip++) {
        Int height = round_up(m, side), offset = strip * height * result_row_bytes,
            count = std::min(side, n - strip * side);
        Bytes sums =
            shape.from_zero || bias ? Bytes(height * result_row_bytes) : Bytes(c.at, offset, height * result_row_bytes);
        Bytes first = bias ? Bytes(bias->at, strip * result_row_bytes, count * 4) : Bytes(0);
        std::vector<T> panel(k * side);
        for (Int j = 0; j < count; j++)
            for (Int at = 0; at < k; at++) panel[at * side + j] = columns.values[(strip * side + j) * k + at];
        for (Int row = 0; row < height; row++) {
            if (bias) sums.take(row * result_row_bytes, first, 0, count * 4);
            T totals[side];
            memcpy(totals, &sums.data[row * result_row_bytes], result_row_bytes);
            for (Int at = 0; row < m && at < k; at++)
                for (Int j = 0; j < side; j++) totals[j] += rows.values[row * k + at] * panel[at * side + j];
            memcpy(&sums.data[row * result_row_bytes], totals, result_row_bytes);
            for (Int j = 0; j < side; j++)
                if (row >= m || j >= count || rows.is_garbage[row] || columns.is_garbage[strip * side + j])
                    put_integer(I32, sums.garbage.data(), row * side + j, -1);
        }
        sums.store(c.at, offset);
    }
}

void multiply(const Operand& c, const Operand& a, const Operand& b, const Operand* bias, const Product& shape,
              Site site) {
    if (!issue_on(false, PIPE_M, {"Mmad", site})) return;
    counts.matrix_instructions++;
    require_place(c.at, L0C, 1024, "result");
    require_place(a.at, L0A, fractal_bytes, "left matrix");
    require_place(b.at, L0B, fractal_bytes, "right matrix");
    require_type(a.type, any_of(I8, F16, BF16, F32));
    if (b.type != a.type || c.type != (a.type == I8 ? I32 : F32) || (bias && bias->type != c.type))
        fail("type", "cannot multiply %s by %s into %s", type_names[a.type], type_names[b.type], type_names[c.type]);
    require_range("m", shape.m, 0, 4095), require_range("n", shape.n, 0, 4095), require_range("k", shape.k, 0, 4095);
    if (bias) require_place(bias->at, BiasTable, 64, "bias");
    Operand table{{BiasTable, 0, 0, capacities[BiasTable]}, c.type};
    bias = shape.from_zero ? nullptr : bias ? bias : shape.from_bias ? &table : nullptr;
    if (!shape.m || !shape.n || !shape.k) return;
    now.interlocked = (shape.m / side * (shape.n / side) >= 10) << PIPE_M | shape.unit_flag << PIPE_FIX;
    a.type == I8 ? multiply_as<int32_t>(c, a, b, bias, shape) : multiply_as<float>(c, a, b, bias, shape);
}

void fixpipe(const Operand& to, const Operand& from, const Drain& drain, Site site) {
    if (!issue_on(false, PIPE_FIX, {"Fixpipe", site})) return;
    counts.copies++;
    require_place(from.at, L0C, 64, "source");
    bool is_global = to.at.memory == Global;
    require_place(to.at, is_global ? Global : L1, is_global && drain.row_major ? 1 : block_bytes, "destination");
    require_type(from.type, any_of(F32, I32));
    if (to.type != drain.type || (from.type == I32 && to.type != I32))
        fail("type", "has a quantPre that does not turn %s into %s", type_names[from.type], type_names[to.type]);
    if (is_global && core->store_mode != Write) require_type(to.type, any_of(core->atomic_type));
    require_range("nSize", drain.columns, 0, 4095);
    require_range("mSize", drain.rows, 0, drain.row_major ? 8192 : max_field);
    require_range("srcStride", drain.source_stride, 0, max_field);
    require_range("dstStride", drain.target_stride, 1, UINT32_MAX);
    require_range("ndNum", drain.matrices, 0, max_field);
    require_range("srcNdStride", drain.source_matrix, 0, 512);
    require_range("dstNdStride", drain.target_matrix, 0, max_field);
    if (!drain.row_major && drain.columns % side)
        fail("align", "needs an nSize that is a multiple of 16 to write fractals");
    now.interlocked = drain.unit_flag << PIPE_M;
    Int size = size_of(to.type);
    alignas(8) uint8_t data[result_row_bytes], garbage[result_row_bytes];
    for (Int matrix = 0; matrix < (drain.row_major ? drain.matrices : 1); matrix++)
        for (Int row = 0; row < drain.rows; row++)
            for (Int column = 0; column < drain.columns; column += side) {
                Int count = std::min(side, drain.columns - column), strip = column / side;
                read(from.at,
                     (matrix * drain.source_matrix * side + strip * drain.source_stride + row) * result_row_bytes,
                     count * 4, data, garbage);
                for (Int j = 0; j < count; j++) {
                    double value = number_at(from.type, data, j);
                    put_number(to.type, data, j, drain.relu && value < 0 ? 0 : value);
                    put_integer(to.type, garbage, j, -!!integer_at(from.type, garbage, j));
                }
                Int offset = drain.row_major
                                 ? (matrix * drain.target_matrix + row * drain.target_stride + column) * size
                                 : strip * drain.target_stride * block_bytes + row * side * size;
                write(to.at, offset, count * size, data, garbage);
            }
}

}  // namespace AscendC::model
