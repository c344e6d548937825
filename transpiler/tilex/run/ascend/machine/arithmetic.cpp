// The vector instructions that work lane by lane.
#include "state.h"

namespace AscendC::model {

static unsigned types_of(Op op) {
    switch (op) {
        case Op::Add:
        case Op::Sub:
        case Op::Mul:
        case Op::Max:
        case Op::Min: return numbers;
        case Op::And:
        case Op::Or:
        case Op::Not: return any_of(I16, U16);
        case Op::ShiftLeft:
        case Op::ShiftRight: return any_of(I16, U16, I32, U32);
        case Op::Relu: return reals | any_of(I32);
        case Op::AddRelu:
        case Op::SubRelu: return reals | any_of(I16);
        case Op::Copy: return words;
        default: return reals;
    }
}

static void compute_reals(Op op, Row& result, const Row& a, const Row& b, const Row& old, Int lanes) {
    float values[3][128];
    const Row* rows[] = {&a, &b, &old};
    for (int k = 0; k < 3; k++)
        if (rows[k]->type == F32) memcpy(values[k], rows[k]->data, repeat_bytes);
        else
            for (Int lane = 0; lane < lanes; lane++) values[k][lane] = real_at(F16, rows[k]->data, lane);
    auto apply = [&](auto formula) {
        for (Int lane = 0; lane < lanes; lane++)
            values[2][lane] = formula(values[0][lane], values[1][lane], values[2][lane]);
    };
#define TILEX_CASE(name, formula) \
    case Op::name: apply([](float x, float y, float z) { return formula; }); break;
    switch (op) {
        TILEX_CASE(Add, x + y)
        TILEX_CASE(Sub, x - y)
        TILEX_CASE(Mul, x * y)
        TILEX_CASE(Div, x / y)
        TILEX_CASE(Max, larger(x, y))
        TILEX_CASE(Min, smaller(x, y))
        TILEX_CASE(Abs, fabsf(x))
        TILEX_CASE(Exp, expf(x))
        TILEX_CASE(Ln, logf(x))
        TILEX_CASE(Sqrt, sqrtf(x))
        TILEX_CASE(Rsqrt, 1 / sqrtf(x))
        TILEX_CASE(Reciprocal, 1 / x)
        TILEX_CASE(Relu, larger(x, 0))
        TILEX_CASE(LeakyRelu, x < 0 ? x * y : x)
        TILEX_CASE(AddRelu, larger(x + y, 0))
        TILEX_CASE(SubRelu, larger(x - y, 0))
        TILEX_CASE(MulAddDst, x * y + z)
        TILEX_CASE(FusedMulAdd, x * z + y)
        TILEX_CASE(MulAddRelu, larger(x * z + y, 0))
    }
    if (result.type == F32) memcpy(result.data, values[2], repeat_bytes);
    else
        for (Int lane = 0; lane < lanes; lane++) put_real(F16, result.data, lane, values[2][lane]);
}

static Int compute_integer(Op op, Int x, Int y) {
    switch (op) {
        case Op::Add: return x + y;
        case Op::Sub: return x - y;
        case Op::Mul: return x * y;
        case Op::Max: return std::max(x, y);
        case Op::Min: return std::min(x, y);
        case Op::And: return x & y;
        case Op::Or: return x | y;
        case Op::Not: return ~x;
        case Op::ShiftLeft: return x << y;
        case Op::ShiftRight: return x >> y;
        case Op::Relu: return std::max<Int>(x, 0);
        case Op::AddRelu: return std::max<Int>(int16_t(x + y), 0);
        default: return std::max<Int>(int16_t(x - y), 0);
    }
}

// Bit operations keep garbage bit by bit, since they combine Compare's results; a defined 0 in And, or 1 in Or, hides
// it.
static void inherit_garbage_bits(Op op, Row& result, const Row& a, const Row& b, Int bytes) {
    for (Int k = 0; k < bytes; k++) {
        auto decides = [&](const Row& row) { return (op == Op::And ? ~row.data[k] : row.data[k]) & ~row.garbage[k]; };
        result.garbage[k] = op == Op::Not ? a.garbage[k] : (a.garbage[k] | b.garbage[k]) & ~decides(a) & ~decides(b);
    }
}

void arithmetic(Op op, const Operand& to, const Operand& a, const Operand& b, Lanes lanes, Call call) {
    if (!issue_vector(call)) return;
    require_type(to.type, types_of(op));
    require_type(a.type, any_of(to.type) | (op == Op::MulAddDst ? any_of(F16) : 0));
    require_operand(to, "destination", true), require_operand(a, "source"), require_operand(b, "second source");
    bool accumulates = op == Op::MulAddDst || op == Op::FusedMulAdd || op == Op::MulAddRelu;
    // These may fold repeats into their second source.
    bool folds = (op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Max || op == Op::Min ||
                  op == Op::AddRelu || op == Op::SubRelu) &&
                 to.type != I16 && (!b.repeat_stride || !to.repeat_stride);
    Row x(a), y(b), old(to), result(to);
    if (op == Op::ShiftLeft || op == Op::ShiftRight)
        require_range("a shift of", integer_at(b.type, y.data, 0), 0, type_bits[b.type]);
    for (Walk walk(lanes, type_bits[to.type]); walk.next();) {
        walk.require_apart(to, a), walk.require_apart(to, b);
        now.may_read_own_result = false;
        walk.load(a, x);
        now.may_read_own_result = folds;
        walk.load(b, y);
        if (accumulates) walk.load(to, old);
        if (op == Op::Copy) {
            walk.store(to, x);
            continue;
        }
        if (is_real(to.type)) compute_reals(op, result, x, y, old, walk.top);
        else
            walk.each_lane([&](Int lane) {
                put_integer(to.type, result.data, lane,
                            compute_integer(op, integer_at(a.type, x.data, lane), integer_at(a.type, y.data, lane)));
            });
        if (op == Op::And || op == Op::Or || op == Op::Not) inherit_garbage_bits(op, result, x, y, walk.top * 2);
        else inherit_garbage(result, walk.top, {&x, &y, &old});
        walk.store(to, result);
    }
}

void cast(const Operand& to, const Operand& from, RoundMode mode, Lanes lanes, Site site) {
    if (!issue_vector({"Cast", site})) return;
    require_cast(to.type, from.type, mode);
    require_operand(to, "destination", true), require_operand(from, "source");
    Row source(from), result(to);
    for (Walk walk(lanes, std::max(type_bits[to.type], type_bits[from.type])); walk.next();) {
        if ((to.type == I4 || from.type == I4) && walk.top % 2) fail("align", "needs an even count of int4b_t");
        if (type_bits[to.type] >= type_bits[from.type] || to.at.address != from.at.address)
            walk.require_apart(to, from);
        walk.load(from, source);
        convert(to.type, result.data, from.type, source.data, walk.top, mode);
        inherit_garbage(result, walk.top, {&source});
        walk.store(to, result);
    }
}

static bool holds(CMPMODE mode, double x, double y) {
    const bool outcomes[] = {x<y, x> y, x == y, x <= y, x >= y, x != y};
    return outcomes[int(mode)];
}

// The mask has no effect on this chip: whole repeats are compared.
void compare(const Operand& to, const Operand& a, const Operand& b, CMPMODE mode, Lanes lanes, Call call) {
    if (!issue_vector(call)) return;
    require_type(a.type, reals | any_of(I32));
    require_type(to.type, any_of(I8, U8));
    if (a.type == I32 && mode != CMPMODE::EQ) fail("type", "compares int32_t only for equality on this chip");
    require_operand(to, "destination"), require_operand(a, "source"), require_operand(b, "second source");
    Int width = repeat_bytes / size_of(a.type);
    if (lanes.is_count && lanes.mask.leading % width)
        fail("align", "has a count of %lld, which does not cover a multiple of 256 B", (long long)lanes.mask.leading);
    if (!lanes.is_count)
        require_range("a repeat count of", lanes.repeats, 0, max_repeats), lanes = first(lanes.repeats * width);
    Operand bits{to.at, Bit};
    Row x(a), y(b), result(bits);
    for (Walk walk(lanes, type_bits[a.type]); walk.next();) {
        walk.load(a, x), walk.load(b, y);
        for (Int lane = 0; lane < width; lane++)
            put_integer(Bit, result.data, lane,
                        holds(mode, number_at(a.type, x.data, lane), number_at(a.type, y.data, lane)));
        inherit_garbage(result, width, {&x, &y});
        walk.store(bits, result);
    }
}

void select(const Operand& to, Operand bits, const Operand& a, const Operand& b, SELMODE mode, Lanes lanes, Site site) {
    if (!issue_vector({"Select", site})) return;
    require_type(to.type, reals);
    require_type(bits.type, any_of(U8, U16, U32, U64));
    if (b.is_scalar != (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE))
        fail("type", "has a mode that does not suit its second source");
    require_operand(to, "destination", true), require_operand(bits, "mask");
    require_operand(a, "source"), require_operand(b, "second source");
    bits = {bits.at, Bit, 1, mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : Operand::dense};
    Row choice(bits), x(a), y(b), result(to);
    for (Walk walk(lanes, type_bits[to.type]); walk.next();) {
        walk.require_apart(to, a), walk.require_apart(to, b);
        walk.load(bits, choice), walk.load(a, x), walk.load(b, y);
        walk.each_lane([&](Int lane) {
            const Row& chosen = integer_at(Bit, choice.data, lane) ? x : y;
            put_integer(to.type, result.data, lane, integer_at(to.type, chosen.data, lane));
            result.mark(lane, choice.is_garbage(lane) || chosen.is_garbage(lane));
        });
        walk.store(to, result);
    }
}

// The scalar unit writes the first block, and the vector unit the rest from it.
void progression(const Operand& to, const Operand& start, const Operand& step, Lanes lanes, Call call) {
    if (!issue_on(true, PIPE_S, call)) return;
    require_type(to.type, numbers);
    require_operand(to, "destination", true);
    Walk walk(lanes, type_bits[to.type]);
    if (!walk.next()) return;
    clobber(to.at, 0, std::min(walk.top * size_of(to.type), block_bytes));
    learn(PIPE_V, when_idle(PIPE_S));
    issue_vector(call);
    double origin = number_at(to.type, (const uint8_t*)&start.bits, 0),
           delta = number_at(to.type, (const uint8_t*)&step.bits, 0);
    Row result(to);
    do {
        walk.each_lane([&](Int lane) {
            put_number(to.type, result.data, lane, origin + delta * (walk.repeat * walk.width + lane));
        });
        walk.store(to, result);
    } while (walk.next());
}

}  // namespace AscendC::model
