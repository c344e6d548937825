"""Names that the C++ which either target ends as has taken."""

CPP_KEYWORDS = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq main std
    NULL NAN INFINITY EOF errno linux unix assert stdin stdout stderr size_t half bfloat16_t
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t block_idx block_num
    """.split()  # noqa: SIM905
)
#: Functions of the C library, which a kernel of C linkage cannot be named after.
C_LIBRARY = frozenset(
    """
    abs acos asin atan atan2 cbrt ceil cos cosh div erf exit exp exp2 expm1 fabs floor fma fmax fmin fmod free gamma
    index log log10 log1p log2 memcpy memset pow printf rand random read remainder remove rint round select sin sinh
    sqrt tan tanh time trunc write
    """.split()  # noqa: SIM905
)
