#include <cstdint>

extern "C" {
double recorded[32];
}

template <class T> double number(T* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
template <class T> double number(T value) { return value; }

template <class... T> void record(T... values) {
    int k = 0;
    ((recorded[k++] = number(values)), ...);
}
