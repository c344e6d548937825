// The whole machine as one unit. Each part uses those before it.
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include "cores.cpp"
#include "numbers.cpp"
#include "memory.cpp"
#include "queues.cpp"
#include "copies.cpp"
#include "lanes.cpp"
#include "arithmetic.cpp"
#include "reductions.cpp"
#include "shuffles.cpp"
#include "library.cpp"
#include "cube.cpp"
