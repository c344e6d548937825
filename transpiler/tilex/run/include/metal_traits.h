// Metal's type traits.
#pragma once
#include "metal_types.h"

namespace metal {

template <class T, T Value>
struct integral_constant {
    using value_type = T;
    static constexpr T value = Value;
    constexpr operator T() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class A, class B> struct is_same : bool_constant<__is_same(A, B)> {};
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
template <class A, class B> constexpr bool is_convertible_v = requires(A a, void (*take)(B)) { take(a); };
template <class A, class B> struct is_convertible : bool_constant<is_convertible_v<A, B>> {};
template <bool Test, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool Test, class T = void> using enable_if_t = typename enable_if<Test, T>::type;
template <bool Test, class A, class B> using conditional = tilex::Choose<Test, A, B>;
template <bool Test, class A, class B> using conditional_t = typename conditional<Test, A, B>::type;
template <class T> using remove_cv_t = tilex::bare<T>;
template <class T> struct remove_cv { using type = tilex::bare<T>; };
template <class T> struct remove_const { using type = T; };
template <class T> struct remove_const<const T> { using type = T; };
template <class T> struct remove_reference { using type = T; };
template <class T> struct remove_reference<T&> { using type = T; };
template <class T> struct remove_pointer { using type = T; };
template <class T> struct remove_pointer<T*> { using type = T; };
template <class T> struct remove_addrspace : remove_const<T> {};  // `constant` is spelt `const` here
template <class T> struct decay : remove_cv<T> {};
template <class T, class A, class B, class C, class D>
using OfSize = conditional<sizeof(T) <= 2, conditional_t<sizeof(T) == 1, A, B>, conditional_t<sizeof(T) == 4, C, D>>;
template <class T> struct make_signed : OfSize<T, char, short, int, long> {};
template <class T> struct make_unsigned : OfSize<T, uchar, ushort, uint, ulong> {};
#define TILEX_TYPE(name) template <class T> using name##_t = typename name<T>::type;
TILEX_TYPE(remove_const) TILEX_TYPE(remove_reference) TILEX_TYPE(remove_pointer) TILEX_TYPE(remove_addrspace)
TILEX_TYPE(decay) TILEX_TYPE(make_signed) TILEX_TYPE(make_unsigned)
template <class... Tests> struct _disjunction : bool_constant<(Tests::value || ...)> {};
template <class... Tests> struct _conjunction : bool_constant<(Tests::value && ...)> {};
template <class T> T declval();
template <class T> using uniform = T;
template <class T> constexpr T make_uniform(T value) { return value; }
// A file may define these itself, in this namespace.
namespace replaceable {
template <class...> using void_t = void;
}
using namespace replaceable;
#define TILEX_TRAIT(name, ...)                                                                       \
    template <class T> constexpr bool name##_v = __VA_ARGS__;                                        \
    template <class T> struct name : bool_constant<name##_v<T>> {};
TILEX_TRAIT(is_integral, tilex::Integer<tilex::bare<T>>)
TILEX_TRAIT(is_floating_point, tilex::OneOf<tilex::bare<T>, float, half, bfloat>)
TILEX_TRAIT(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
TILEX_TRAIT(is_signed, is_floating_point_v<T> || tilex::OneOf<tilex::bare<T>, char, int8_t, short, int, long>)
TILEX_TRAIT(is_unsigned, is_integral_v<T> && !is_signed_v<T>)
TILEX_TRAIT(is_scalar, is_arithmetic_v<T>)
TILEX_TRAIT(is_pointer, !__is_same(remove_pointer_t<tilex::bare<T>>, tilex::bare<T>))
TILEX_TRAIT(is_void, __is_same(tilex::bare<T>, void))

}  // namespace metal
