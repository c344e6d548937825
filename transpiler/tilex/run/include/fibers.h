// What a kernel's translation unit sees of the fiber runtime. It includes no system header, so that it builds
// quickly and no name of the C library meets a name of the kernel's.
#pragma once

namespace tilex {

using Size = decltype(sizeof 0);
constexpr int simd_width = 32;

template <bool Test, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <class T> struct Bare { using type = T; };
template <class T> struct Bare<const T> : Bare<T> {};
template <class T> struct Bare<volatile T> : Bare<T> {};
template <class T> struct Bare<const volatile T> : Bare<T> {};
template <class T> struct Bare<T&> : Bare<T> {};
template <class T> using bare = typename Bare<T>::type;
template <class T, class... Any> concept OneOf = (__is_same(T, Any) || ...);
template <class T>
concept Integer = OneOf<T, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
                        unsigned long, long long, unsigned long long>;
template <class T> concept Real = OneOf<T, _Float16, float, double>;
template <class T> concept Builtin = Integer<T> || Real<T> || __is_enum(T);

template <class To, class From>
constexpr To bits_as(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "a bit cast needs types of one size");
    return __builtin_bit_cast(To, from);
}

constexpr unsigned short to_bf16(float value) {
    unsigned bits = bits_as<unsigned>(value);
    return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
constexpr float from_bf16(unsigned short bits) { return bits_as<float>(unsigned(bits) << 16); }

// Ends the run with a finding, which names the running thread.
[[noreturn]] void fail(const char* kind, const char* message);

// Threads and blocks.

struct Triple { unsigned x, y, z; };
struct Step { unsigned site, trip; };

// `path` is the calls and loop trips that led here. It orders threads as lock-step execution would.
struct Thread {
    Triple position;
    unsigned index;
    int depth;
    bool returned_early;
    Step path[48];
};

extern Thread* self;
extern Triple block_position, block_size, grid_size;
// Set by atomics: results may then depend on the order of threads.
extern bool used_atomics;

inline int lane() { return self->index % simd_width; }

struct Scope {
    Step& step = self->path[self->depth++];
    explicit Scope(unsigned site) {
        if (self->depth == sizeof self->path / sizeof(Step)) fail("capacity", "calls and loops nest too deeply");
        step = {site, 0};
    }
    ~Scope() { self->depth--; }
};

struct Trip {
    Scope& loop;
    ~Trip() { loop.step.trip++; }
};

void run_grid(Triple grid, Triple threads, void (*kernel)(void*), void* context);
void block_barrier();

// The lanes of one SIMD group that have reached one operation together.
struct Lanes {
    unsigned active, alive;
    void* slots[simd_width];
};
// Waits for the other lanes; `combine` then runs once for them all.
void meet(void* slot, void (*combine)(const Lanes&));

template <class Slot>
struct Meeting {
    const Lanes& lanes;
    bool has(unsigned lane) const { return lane < simd_width && lanes.active >> lane & 1; }
    Slot& operator[](int lane) const { return *(Slot*)lanes.slots[lane]; }
    int first() const { return __builtin_ctz(lanes.active); }
    template <class Visit>
    void each(Visit visit) const {
        for (unsigned rest = lanes.active; rest; rest &= rest - 1) visit(__builtin_ctz(rest));
    }
};

template <class Slot, class Combine>
void collective(Slot& slot, Combine) {
    meet(&slot, [](const Lanes& lanes) { Combine{}(Meeting<Slot>{lanes}); });
}

void poison_bytes(void* data, Size bytes);

// The value that lane `from` holds: poison, if that lane is not taking part.
template <class T>
T shuffle(T value, unsigned from) {
    struct Slot { T in, out; unsigned from; } slot{value, value, from};
    collective(slot, [](Meeting<Slot> all) {
        all.each([&](int k) {
            if (all.has(all[k].from)) all[k].out = all[all[k].from].in;
            else poison_bytes(&all[k].out, sizeof(T));
        });
    });
    return slot.out;
}

// Combines the active lanes' values in a butterfly, as the hardware does.
template <class T, class Op>
T reduce(T value, Op) {
    collective(value, [](Meeting<T> all) {
        T* part[simd_width] = {};
        all.each([&](int k) { part[k] = &all[k]; });
        for (int gap = simd_width / 2; gap; gap /= 2)
            for (int k = 0; k < gap; k++) {
                if (!part[k]) part[k] = part[k + gap];
                else if (part[k + gap]) *part[k] = Op{}(*part[k], *part[k + gap]);
            }
        all.each([&](int k) { all[k] = *part[0]; });
    });
    return value;
}

inline unsigned ballot(bool vote) {
    return reduce(unsigned(vote) << lane(), [](unsigned a, unsigned b) { return a | b; });
}

template <class T, class Op>
T atomic_update(T* place, Op op) {
    used_atomics = true;
    T old = *place;
    *place = op(old);
    return old;
}

// Memory of a block: guarded, and poisoned again as each block starts.
void* shared(const char* name, Size bytes);
// Starts counting a launch's shared memory against a limit.
void limit_shared(Size bytes);
void expect_alignment_traps();
// The 32-bit address that PTX has for a place in a block's memory, and the way back, which checks `bytes` there.
unsigned shared_address(const void* place);
char* shared_pointer(unsigned address, Size bytes);

// Division that does not trap. The translation spells `a / b` as `a / By{} / b`, and `a /= b` as `a /= By{} = b`.

struct By {
    template <class T>
    constexpr T operator=(T divisor) const {
        if constexpr (Integer<T>) return divisor ? divisor : T(1);
        else return divisor;
    }
};

template <class A>
struct Dividend {
    A a;
    template <class B>
    constexpr auto operator/(B b) const {
        if constexpr (Integer<A> && Integer<B>)
            if (using R = decltype(a / b); R(-1) < 0 && b == R(-1)) return R(0ull - a);
        return a / (By{} = b);
    }
    template <class B>
    constexpr auto operator%(B b) const {
        if constexpr (Integer<A> && Integer<B>)
            if (using R = decltype(a % b); R(-1) < 0 && b == R(-1)) return R(0);
        return a % (By{} = b);
    }
};

template <class A> constexpr Dividend<A> operator/(A a, By) { return {a}; }

// Arguments, found by their flat names.

struct Name {
    char text[256];
    Name(const char* whole);
    Name(const Name& parent, const char* field);
    Name(const Name& parent, int position);
};

struct Number { unsigned long long integer; double real; };

// The launch file's grid or threads, and other settings of this run; 0 if not set.
Triple triple(const char* name);
Size setting(const char* name);

bool is_given(const Name& name);
// Whether any field or element of this name is.
bool has_parts(const Name& name);
// A number that the inputs leave out is noted, and gets a stand-in that differs between runs.
Number given(const Name& name);
[[noreturn]] void does_not_fit(const Name& name);
bool is_buffer(const char* name);
// `element` is the pointee's size times 4, plus 1 for floats or 2 for integers; 0 if any data will do.
void* buffer_argument(const char* name, int element);

// The arguments of a PTX entry, as the run's inputs lay them out.
void* packed_arguments();

template <class T> struct Fields;

template <class T> void fill(const T&, const Name&) {}

template <class T>
void fill(T& value, const Name& name) {
    if constexpr (Integer<T> || __is_enum(T)) {
        Number number = given(name);
        value = T(number.integer);
        if (double(value) != number.real) does_not_fit(name);
    } else if constexpr (Real<T> || requires { T::is_narrow_float; }) {
        value = T(float(given(name).real));
    } else if constexpr (requires { T::component_count; }) {
        const char* letters[] = {"x", "y", "z", "w"};
        for (int k = 0; k < T::component_count; k++)
            fill(value[k], k < 4 && is_given(Name(name, letters[k])) ? Name(name, letters[k]) : Name(name, k));
    } else if constexpr (__is_class(T)) {
        Fields<T>::fill(value, name);
    } else if constexpr (requires { value = nullptr; }) {
        value = T(buffer_argument((new Name(name))->text, 0));
    } else {
        for (int k = 0; k < int(sizeof value / sizeof value[0]); k++) fill(value[k], Name(name, k));
    }
}

template <class T>
T constant(const char* name) {
    T value{};
    fill(value, name);
    return value;
}

template <class T>
constexpr int element_code() {
    if constexpr (requires { typename T::Element; }) return element_code<typename T::Element>();
    else if constexpr (Real<T>) return sizeof(T) * 4 + 1;
    else if constexpr (Integer<T>) return sizeof(T) > 1 ? sizeof(T) * 4 + 2 : 0;
    else return 0;
}

// What a pointer or reference names: a buffer, or else a value that the inputs give as numbers.
template <class T>
T* pointee(const char* name, bool is_value) {
    if constexpr (!__is_same(bare<T>, void))
        if (is_given(name) || (!is_buffer(name) && (is_value || has_parts(name)))) {
            struct Holder { bare<T> value; };
            auto* holder = (Holder*)__builtin_calloc(1, sizeof(Holder));
            fill(holder->value, name);
            return &holder->value;
        }
    return (T*)buffer_argument(name, element_code<bare<T>>());
}

template <class T>
struct Argument {
    using Type = T;
    static T& bind(const char* name) { return *pointee<T>(name, true); }
};
template <class T>
struct Argument<T&> {
    static T& bind(const char* name) { return *pointee<T>(name, __is_same(T, const T)); }
    static T& share(const char* name) { return *(T*)shared(name, sizeof(T)); }
};
template <class T>
struct Argument<T*> {
    static T* bind(const char* name) { return pointee<T>(name, false); }
    static T* share(const char* name) { return (T*)shared(name, setting(Name("bytes", name).text)); }
};

template <int K, class First, class... Rest> struct Nth : Nth<K - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using type = Argument<First>; };
template <int K, class Result, class... All> typename Nth<K, All...>::type parameter(Result (*)(All...));

// What a launch has done, in the order of msl.Counts. Accesses are counted only in a build that reports them.
struct Tally {
    Size bytes_read, bytes_written, global_accesses, shared_bytes, barriers, simd_operations, matrix_instructions;
    Size threads;
};
extern Tally tally;

// Each translation unit defines this, to launch its kernel.
void entry();

}  // namespace tilex
