// The parts of Metal's standard library that are plain declarations.

enum class mem_flags {
    mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4, mem_threadgroup_imageblock = 8,
    mem_object_data = 16
};
enum memory_order { memory_order_relaxed, memory_order_seq_cst = 5 };
enum thread_scope { thread_scope_thread, thread_scope_threadgroup, thread_scope_device, thread_scope_simdgroup };

template <typename T, T V> struct integral_constant {
    static constexpr T value = V;
    using value_type = T;
    using type = integral_constant;
    constexpr operator T() const { return V; }
    constexpr T operator()() const { return V; }
};
template <bool B> using bool_constant = integral_constant<bool, B>;
using true_type = integral_constant<bool, true>;
using false_type = integral_constant<bool, false>;

template <bool B, typename T = void> struct enable_if {};
template <typename T> struct enable_if<true, T> { using type = T; };
template <bool B, typename T = void> using enable_if_t = typename enable_if<B, T>::type;

template <bool B, typename T, typename F> struct conditional { using type = T; };
template <typename T, typename F> struct conditional<false, T, F> { using type = F; };
template <bool B, typename T, typename F> using conditional_t = typename conditional<B, T, F>::type;

template <typename T, typename U> struct is_same : false_type {};
template <typename T> struct is_same<T, T> : true_type {};
template <typename T, typename U> constexpr bool is_same_v = is_same<T, U>::value;

template <typename... Tests> struct _disjunction : bool_constant<(Tests::value || ...)> {};
template <typename... Tests> struct _conjunction : bool_constant<(Tests::value && ...)> {};

template <typename T> struct remove_const { using type = T; };
template <typename T> struct remove_const<const T> { using type = T; };
template <typename T> using remove_const_t = typename remove_const<T>::type;
template <typename T> using remove_cv = remove_const<T>;
template <typename T> using remove_cv_t = typename remove_const<T>::type;

template <typename T> struct remove_reference { using type = T; };
template <typename T> struct remove_reference<T &> { using type = T; };
template <typename T> using remove_reference_t = typename remove_reference<T>::type;

template <typename T> struct remove_pointer { using type = T; };
template <typename T> struct remove_pointer<T *> { using type = T; };
template <typename T> using remove_pointer_t = typename remove_pointer<T>::type;

template <typename T> constexpr bool is_floating_point_v = __is_float<T>();
template <typename T> constexpr bool is_integral_v = __is_integer<T>();
template <typename T> constexpr bool is_arithmetic_v = __is_float<T>() || __is_integer<T>();
template <typename T> constexpr bool is_scalar_v = is_arithmetic_v<T>;
template <typename T> constexpr bool is_signed_v = __is_signed<T>();
template <typename T> constexpr bool is_unsigned_v = __is_integer<T>() && !__is_signed<T>();
template <typename T> constexpr bool is_pointer_v = __is_address<T>();
template <typename T> constexpr bool is_void_v = is_same_v<T, void>;
template <typename T, typename U> constexpr bool is_convertible_v = __converts<T, U>();
template <typename T> struct is_floating_point : bool_constant<is_floating_point_v<T>> {};
template <typename T> struct is_integral : bool_constant<is_integral_v<T>> {};
template <typename T> struct is_arithmetic : bool_constant<is_arithmetic_v<T>> {};
template <typename T> struct is_scalar : bool_constant<is_scalar_v<T>> {};
template <typename T> struct is_signed : bool_constant<is_signed_v<T>> {};
template <typename T> struct is_unsigned : bool_constant<is_unsigned_v<T>> {};
template <typename T> struct is_pointer : bool_constant<is_pointer_v<T>> {};
template <typename T, typename U> struct is_convertible : bool_constant<is_convertible_v<T, U>> {};

template <typename T> using make_unsigned_t =
    conditional_t<sizeof(T) == 1, uchar, conditional_t<sizeof(T) == 2, ushort, conditional_t<sizeof(T) == 4, uint, ulong>>>;
template <typename T> using make_signed_t =
    conditional_t<sizeof(T) == 1, char, conditional_t<sizeof(T) == 2, short, conditional_t<sizeof(T) == 4, int, long>>>;
template <typename T> struct make_unsigned { using type = make_unsigned_t<T>; };
template <typename T> struct make_signed { using type = make_signed_t<T>; };
template <typename T> T declval();
template <typename T> struct remove_addrspace { using type = T; };
template <typename T> struct remove_addrspace<device T> { using type = T; };
template <typename T> struct remove_addrspace<constant T> { using type = T; };
template <typename T> struct remove_addrspace<threadgroup T> { using type = T; };
template <typename T> using remove_addrspace_t = typename remove_addrspace<T>::type;
template <typename T> using decay_t = remove_cv_t<remove_addrspace_t<remove_reference_t<T>>>;

template <typename T> struct __is_valid_simdgroup_type
    : bool_constant<is_arithmetic_v<T> && sizeof(T) <= 4 && !is_same_v<T, bool> && !is_same_v<T, bfloat>> {};
template <typename T, int N> struct __is_valid_simdgroup_type<vec<T, N>> : __is_valid_simdgroup_type<T> {};
template <typename T> using uniform = T;
template <typename T> constexpr T make_uniform(T value) { return value; }

template <typename T, typename = void> struct _numeric_limits_impl {
    static constexpr bool is_specialized = is_arithmetic_v<T>;
    static constexpr bool is_signed = is_signed_v<T>;
    static constexpr bool is_integer = is_integral_v<T>;
    static constexpr bool has_infinity = is_floating_point_v<T>;
    static constexpr bool has_quiet_NaN = is_floating_point_v<T>;
    static constexpr int digits = __limit_digits<T>();
    static constexpr T min() { return __limit_min<T>(); }
    static constexpr T max() { return __limit_max<T>(); }
    static constexpr T lowest() { return __limit_lowest<T>(); }
    static constexpr T epsilon() { return __limit_epsilon<T>(); }
    static constexpr T denorm_min() { return __limit_denormal<T>(); }
    static constexpr T infinity() { return has_infinity ? T(__builtin_inff()) : T(0); }
    static constexpr T quiet_NaN() { return has_infinity ? T(__builtin_nanf()) : T(0); }
};
template <typename T> struct numeric_limits : _numeric_limits_impl<remove_cv_t<T>> {};

template <typename T, size_t N> struct array {
    T elements[N];
    using value_type = T;
    T &operator[](size_t at) { return elements[at]; }
    T &front() { return elements[0]; }
    T &back() { return elements[N - 1]; }
    T *data() { return elements; }
    constexpr size_t size() const { return N; }
};

// Messages are dropped. Their arguments are still evaluated.
struct os_log {
    os_log() {}
    template <typename Name> os_log(Name subsystem, Name category) {}
    template <typename... Parts> void log(Parts... parts) const {}
    template <typename... Parts> void log_debug(Parts... parts) const {}
    template <typename... Parts> void log_info(Parts... parts) const {}
    template <typename... Parts> void log_error(Parts... parts) const {}
    template <typename... Parts> void log_fault(Parts... parts) const {}
};
constant os_log os_log_default;

struct simd_vote {
    using vote_t = ulong;
    ulong lanes;
    simd_vote(ulong bits = 0) : lanes(bits) {}
    operator ulong() const { return lanes; }
    bool all() const { return uint(lanes) == 0xffffffffu; }
    bool any() const { return uint(lanes) != 0; }
};
simd_vote simd_ballot(bool vote) { return simd_vote(__ballot(vote)); }
simd_vote simd_active_threads_mask() { return simd_vote(__ballot(true)); }

template <typename T> void swap(T &a, T &b) { T kept = a; a = b; b = kept; }
template <typename T> T sincos(T x, T &cosine) { cosine = cos(x); return sin(x); }
template <typename T> T modf(T x, T &whole) { whole = trunc(x); return copysign(select(x - whole, T(0), isinf(x)), x); }
template <typename T, typename I> T frexp(T x, I &exponent) { exponent = I(__exponent(x)); return ldexp(x, -exponent); }

template <typename T, int N> T length_squared(vec<T, N> v) { return dot(v, v); }
template <typename T, int N> T length(vec<T, N> v) { return sqrt(dot(v, v)); }
template <typename T, int N> T distance_squared(vec<T, N> a, vec<T, N> b) { return dot(a - b, a - b); }
template <typename T, int N> T distance(vec<T, N> a, vec<T, N> b) { return sqrt(dot(a - b, a - b)); }
template <typename T, int N> vec<T, N> normalize(vec<T, N> v) { return v * rsqrt(dot(v, v)); }
template <typename T, int N> vec<T, N> reflect(vec<T, N> i, vec<T, N> n) { return i - T(2) * dot(n, i) * n; }
template <typename T> vec<T, 3> cross(vec<T, 3> a, vec<T, 3> b) { return a.yzx * b.zxy - a.zxy * b.yzx; }
template <typename T> T determinant(matrix<T, 2, 2> m) { return m[0].x * m[1].y - m[1].x * m[0].y; }
template <typename T> T determinant(matrix<T, 3, 3> m) { return dot(m[0], cross(m[1], m[2])); }

uint pack_float_to_unorm4x8(float4 v) { return as_type<uint>(uchar4(rint(saturate(v) * 255.0f))); }
uint pack_float_to_snorm4x8(float4 v) { return as_type<uint>(char4(rint(clamp(v, -1.0f, 1.0f) * 127.0f))); }
uint pack_float_to_unorm2x16(float2 v) { return as_type<uint>(ushort2(rint(saturate(v) * 65535.0f))); }
uint pack_float_to_snorm2x16(float2 v) { return as_type<uint>(short2(rint(clamp(v, -1.0f, 1.0f) * 32767.0f))); }
float4 unpack_unorm4x8_to_float(uint bits) { return float4(as_type<uchar4>(bits)) / 255.0f; }
float4 unpack_snorm4x8_to_float(uint bits) { return max(float4(as_type<char4>(bits)) / 127.0f, -1.0f); }
float2 unpack_unorm2x16_to_float(uint bits) { return float2(as_type<ushort2>(bits)) / 65535.0f; }
float2 unpack_snorm2x16_to_float(uint bits) { return max(float2(as_type<short2>(bits)) / 32767.0f, -1.0f); }
half4 unpack_unorm4x8_to_half(uint bits) { return half4(unpack_unorm4x8_to_float(bits)); }
half4 unpack_snorm4x8_to_half(uint bits) { return half4(unpack_snorm4x8_to_float(bits)); }
