// Elements as bytes, and the conversions between types.
#include "state.h"

namespace AscendC::model {

template <class T>
static T item(const uint8_t* data, Int index) {
    return ((const T*)data)[index];
}

static const auto halves = [] {
    std::vector<float> table(1 << 16);
    for (int bits = 0; bits < 1 << 16; bits++) table[bits] = tilex::bits_as<_Float16>(uint16_t(bits));
    return table;
}();

inline float real_at(Type type, const uint8_t* data, Int index) {
    if (type == F32) return item<float>(data, index);
    return type == F16 ? halves[item<uint16_t>(data, index)] : tilex::from_bf16(item<uint16_t>(data, index));
}

Int integer_at(Type type, const uint8_t* data, Int index) {
    switch (type) {
        case Bit: return data[index / 8] >> index % 8 & 1;
        case I4: return int8_t(data[index / 2] << (index % 2 ? 0 : 4)) >> 4;
        case I8: return item<int8_t>(data, index);
        case U8: return item<uint8_t>(data, index);
        case I16: return item<int16_t>(data, index);
        case U16:
        case F16:
        case BF16: return item<uint16_t>(data, index);
        case I32: return item<int32_t>(data, index);
        case U32:
        case F32: return item<uint32_t>(data, index);
        default: return item<int64_t>(data, index);
    }
}

double number_at(Type type, const uint8_t* data, Int index) {
    return is_real(type) ? real_at(type, data, index) : double(integer_at(type, data, index));
}

inline void put_real(Type type, uint8_t* data, Int index, float value) {
    if (type == F32) ((float*)data)[index] = value;
    else if (type == F16) ((_Float16*)data)[index] = _Float16(value);
    else ((uint16_t*)data)[index] = tilex::to_bf16(value);
}

void put_integer(Type type, uint8_t* data, Int index, Int value) {
    switch (int bits = type_bits[type]) {
        case 8: data[index] = value; break;
        case 16: ((uint16_t*)data)[index] = value; break;
        case 32: ((uint32_t*)data)[index] = value; break;
        case 64: ((uint64_t*)data)[index] = value; break;
        default: {
            int shift = index * bits % 8, field = ((1 << bits) - 1) << shift;
            uint8_t& byte = data[index * bits / 8];
            byte = (byte & ~field) | (value << shift & field);
        }
    }
}

void put_number(Type type, uint8_t* data, Int index, double value) {
    if (is_real(type)) put_real(type, data, index, value);
    else put_integer(type, data, index, fabs(value) < 0x1p63 ? Int(value) : 0);
}

float rounded(Type type, float value) { return type == F16 ? float(_Float16(value)) : value; }

static long double to_whole(long double x, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR: return floorl(x);
        case RoundMode::CAST_CEIL: return ceill(x);
        case RoundMode::CAST_ROUND: return roundl(x);
        case RoundMode::CAST_TRUNC: return truncl(x);
        case RoundMode::CAST_ODD: return x == truncl(x) ? x : 2 * truncl(x / 2) + copysignl(1, x);
        default: return rintl(x);
    }
}

static float to_format(long double x, Type type, RoundMode mode) {
    if (x == 0 || !isfinite(x)) return x;
    int digits = type == F16 ? 11 : type == BF16 ? 8 : 24, top = type == F16 ? 15 : 127;
    int unit = std::max(ilogbl(x), 1 - top) - digits + 1;
    long double result = ldexpl(to_whole(ldexpl(x, -unit), mode), unit);
    long double largest = ldexpl((1 << digits) - 1, top - digits + 1);
    if (fabsl(result) <= largest) return result;
    bool stops = mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ODD ||
                 mode == (x > 0 ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
    return copysignl(stops ? largest : INFINITY, x);
}

// Integers saturate, and NaN gives 0.
static Int saturated(long double x, Type type) {
    Int most = type == U8 ? 255 : Int(~0ull >> (65 - type_bits[type])), least = type == U8 ? 0 : -most - 1;
    return x != x ? 0 : x >= most ? most : x <= least ? least : Int(x);
}

static void convert(Type to, uint8_t* target, Type from, const uint8_t* source, Int count, RoundMode mode) {
    if (is_real(from) && is_real(to) && from != to && mode <= RoundMode::CAST_RINT) {
        if (from == F16 && to == F32)
            for (Int k = 0; k < count; k++) put_real(F32, target, k, real_at(F16, source, k));
        else
            for (Int k = 0; k < count; k++) put_real(to, target, k, real_at(from, source, k));
        return;
    }
    for (Int k = 0; k < count; k++) {
        long double x = is_real(from) ? (long double)real_at(from, source, k) : integer_at(from, source, k);
        if (from == I32 && to == F16) put_real(to, target, k, to_format(x * core->scale, to, RoundMode::CAST_RINT));
        else if (is_real(to)) put_real(to, target, k, from == to ? to_whole(x, mode) : to_format(x, to, mode));
        else put_integer(to, target, k, saturated(to_whole(x, mode), to));
    }
}

static void require_cast(Type to, Type from, RoundMode mode) {
    constexpr unsigned none = 1, directed = 0b111110, odd = 1 << int(RoundMode::CAST_ODD);
    constexpr struct {
        Type from;
        unsigned to, modes;
    } casts[] = {
        {I4, any_of(F16), none},
        {I8, any_of(F16), none},
        {U8, any_of(F16), none},
        {I16, any_of(F16), none | directed},
        {I16, any_of(F32), none},
        {I32, any_of(I16, I64), none},
        {I32, any_of(F16, F32), none | directed},
        {I64, any_of(I32), none},
        {I64, any_of(F32), directed},
        {F16, any_of(I4, I8, U8), none | directed},
        {F16, any_of(I16, I32), directed},
        {F16, any_of(F32), none},
        {BF16, any_of(I32), directed},
        {BF16, any_of(F32), none},
        {F32, any_of(I16, I32, I64, BF16, F32), directed},
        {F32, any_of(F16), none | directed | odd},
    };
    constexpr const char* names[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};
    if (from == I32 && to == F16 && !core->has_scale) fail("type", "from int32_t to half needs SetDeqScale first");
    for (auto& cast : casts)
        if (cast.from == from && cast.to >> to & 1) {
            if (cast.modes >> int(mode) & 1) return;
            fail("type", "from %s to %s does not take CAST_%s", type_names[from], type_names[to], names[int(mode)]);
        }
    fail("type", "cannot convert %s to %s", type_names[from], type_names[to]);
}

uint64_t cast_scalar(Type to, const Operand& from, RoundMode mode) {
    uint64_t bits = 0;
    convert(to, (uint8_t*)&bits, from.type, (const uint8_t*)&from.bits, 1, mode);
    return bits;
}

}  // namespace AscendC::model
