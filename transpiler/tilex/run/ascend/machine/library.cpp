// The high-level routines.
#include "state.h"

namespace AscendC::model {

// The least work space that a routine is let run with. The real ones need more, each by a formula of its own.
constexpr Int least_work_bytes = repeat_bytes;

// A routine's operands may not overlap, and it leaves garbage in its work space.
class Routine {
    std::vector<std::pair<Int, Int>> taken;

    void claim(const Place& at, Int bytes, const char* role) {
        require_place(at, UB, block_bytes, role);
        for (auto [from, to] : taken)
            if (from < at.address + bytes && at.address < to)
                fail("race", "has its %s overlapping another operand", role);
    }

public:
    explicit Routine(const Place* work) {
        Place rest{UB, core->tops[UB], core->tops[UB], capacities[UB]};
        const Place& at = work ? *work : rest;
        Int bytes = at.end - at.address;
        claim(at, bytes, "work tensor");
        if (!work && !core->has_pipe) fail("capacity", "needs a work tensor, or a TPipe to take one from");
        if (bytes < least_work_bytes) fail("capacity", "has only %lld B of work space", (long long)bytes);
        if (!work) return;
        clobber(at, 0, bytes);
        taken.push_back({at.address, at.end});
    }

    void reserve(const Operand& result, Int count) {
        claim(result.at, count * size_of(result.type), "destination");
        taken.push_back({result.at.address, result.at.address + count * size_of(result.type)});
        counts.vector_lanes += count;
    }

    Bytes source(const Operand& operand, Int count) {
        Int bytes = count * size_of(operand.type);
        if (!operand.is_scalar) return claim(operand.at, bytes, "source"), Bytes(operand.at, 0, bytes);
        Bytes filled(bytes);
        for (Int k = 0; k < count; k++) put_integer(operand.type, filled.data.data(), k, operand.bits);
        return filled;
    }
};

static Partial element(Type type, const Bytes& bytes, Int k) {
    return {real_at(type, bytes.data.data(), k), k, integer_at(type, bytes.garbage.data(), k) != 0};
}

static void put_element(Type type, Bytes& bytes, Int k, const Partial& partial) {
    put_real(type, bytes.data.data(), k, partial.value);
    put_integer(type, bytes.garbage.data(), k, -Int(partial.is_garbage));
}

void library_map(double (*function)(double, double), unsigned types, const Operand& to, const Operand& a,
                 const Operand& b, const Place* work, Int count, Call call) {
    if (!issue_vector(call)) return;
    Type type = to.type;
    require_type(type, types);
    require_range("a count of", count, 0, capacities[UB]);
    Routine routine(work);
    routine.reserve(to, count);
    Bytes x = routine.source(a, count), y = routine.source(b, count);
    for (Int k = 0; k < count; k++) {
        put_number(type, x.data.data(), k,
                   function(number_at(type, x.data.data(), k), number_at(type, y.data.data(), k)));
        put_integer(type, x.garbage.data(), k,
                    -(integer_at(type, x.garbage.data(), k) || integer_at(type, y.garbage.data(), k)));
    }
    x.store(to.at, 0);
}

void library_broadcast(const Operand& to, const Operand& from, const Place* work, Int rows, Int columns, Int from_rows,
                       Int from_columns, Site site) {
    if (!issue_vector({"Broadcast", site})) return;
    require_type(to.type, reals | any_of(I8, U8));
    require_range("a size of", rows * columns, 0, capacities[UB]);
    Int size = size_of(to.type);
    if ((from_rows != rows && from_rows != 1) || (from_columns != columns && from_columns != 1))
        fail("type", "can stretch only an axis of length 1");
    if (from_rows != rows && from_columns != 1 && columns * size % block_bytes)
        fail("align", "repeats rows of %lld B, which is no multiple of 32", (long long)(columns * size));
    Routine routine(work);
    routine.reserve(to, rows * columns);
    Bytes source = routine.source(from, from_rows * from_columns), result(rows * columns * size);
    for (Int k = 0; k < rows * columns; k++)
        result.take(k * size, source, (k / columns % from_rows * from_columns + k % from_columns) * size, size);
    result.store(to.at, 0);
}

static void require_rows(Type type, Int rows, Int pitch) {
    require_type(type, reals);
    require_range("a size of", rows * pitch, 0, capacities[UB]);
    if (pitch * size_of(type) % block_bytes)
        fail("align", "has rows of %lld B, which is no multiple of 32", (long long)(pitch * size_of(type)));
}

void library_scan(const Operand& to, const Operand* last_row, const Operand& from, const Place* work, Int rows,
                  Int columns, bool along_rows, Site site) {
    if (!issue_vector({"CumSum", site})) return;
    Type type = to.type;
    require_rows(type, rows, columns);
    Routine routine(work);
    routine.reserve(to, rows * columns);
    Bytes sums = routine.source(from, rows * columns);
    Int step = along_rows ? 1 : columns;
    for (Int line = 0; line < (along_rows ? rows : columns); line++) {
        Partial total;
        for (Int k = 0, at = along_rows ? line * columns : line; k < (along_rows ? columns : rows); k++, at += step)
            put_element(type, sums, at, total = joined(ReduceType::SUM, F32, total, element(type, sums, at)));
    }
    sums.store(to.at, 0);
    if (!last_row || !rows) return;
    Int bytes = columns * size_of(type), start = (rows - 1) * bytes;
    routine.reserve(*last_row, columns);
    write(last_row->at, 0, bytes, &sums.data[start], &sums.garbage[start]);
}

void library_reduce(ReduceType how, const Operand& to, const Operand& from, const Place* work, Int rows, Int columns,
                    Int pitch, bool along_rows, Call call) {
    if (!issue_vector(call)) return;
    Type type = to.type;
    require_rows(type, rows, pitch);
    require_range("a row length of", columns, 1, pitch);
    Int results = along_rows ? rows : columns;
    Routine routine(work);
    routine.reserve(to, results);
    Bytes source = routine.source(from, rows * pitch), result(results * size_of(type));
    for (Int line = 0; line < results; line++) {
        Partial total;
        for (Int k = 0; k < (along_rows ? columns : rows); k++)
            total = joined(how, F32, total, element(type, source, along_rows ? line * pitch + k : k * pitch + line));
        put_element(type, result, line, total);
    }
    result.store(to.at, 0);
}

}  // namespace AscendC::model
