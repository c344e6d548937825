// The process side of native.execute: named buffers between guard pages, named numbers, and fault reports.
//
//   int main(int argc, char** argv) { tilex::start(argv); ...; tilex::finish(); }
#pragma once
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <ucontext.h>
extern "C" char __executable_start, etext;
#endif

namespace tilex {

struct Region {
    const char* name;
    char* data;
    size_t bytes;
    char *first_page, *past_pages;
};

struct Entry {
    char name[256];
    unsigned long long integer;
    double real;
};

constexpr size_t guard_bytes = size_t(64) << 20;
constexpr int max_regions = 1024;

inline Region regions[max_regions];
inline int region_count, given_regions, buffer_count, number_count;
inline Entry *buffer_entries, *number_entries;
inline const char* reply_path;
inline int poison, guard_start, alignment;
// Writes who is running, such as "thread 3 of block 1", for fault reports.
inline void (*describe_runner)(char* text, size_t size);
// Set where the build traps on misaligned accesses.
inline bool trap_means_misaligned;
// The interrupted instruction and frame, while a signal is being handled.
inline void *signal_pc, *signal_frame;

// Ends the process with a finding. The kinds "input" and "toolchain" blame those and not the kernel.
[[noreturn]] __attribute__((noinline)) inline void fault(const char* kind, const char* format, ...) {
    void* stack[32];
    int depth = 0;
#ifdef __linux__
    // The chain of frames may be damaged: a pipe's write call tests each link without faulting.
    int probe[2];
    if (signal_pc) stack[depth++] = (char*)signal_pc + 1;
    void** frame = (void**)(signal_pc ? signal_frame : __builtin_frame_address(0));
    if (pipe(probe) == 0)
        for (; depth < 32 && frame && write(probe[1], frame, 16) == 16; frame = (void**)frame[0])
            stack[depth++] = frame[1];
#endif
    fprintf(stderr, "\ntilex-fault\t%s\t", kind);
#ifdef __linux__
    for (int k = 0; k < depth; k++) {
        char* base = (uintptr_t)&__executable_start >> 32 ? &__executable_start : nullptr;
        if (stack[k] > &__executable_start && stack[k] < &etext) fprintf(stderr, "%zx ", (char*)stack[k] - base - 1);
    }
#endif
    fputc('\t', stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    char runner[160] = "";
    if (describe_runner) describe_runner(runner, sizeof runner);
    fprintf(stderr, *runner ? " (%s)\n" : "\n", runner);
    _exit(70);
}

// Poisoned memory between guard pages. The name must outlive it.
inline char* guarded(const char* name, size_t bytes) {
    size_t page = sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
    void* whole = mmap(nullptr, inner + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    char* first = (char*)whole + guard_bytes;
    if (whole == MAP_FAILED || region_count == max_regions || (inner && mprotect(first, inner, PROT_READ | PROT_WRITE)))
        fault("input", "there is no room for the %zu bytes of %s", bytes, name);
    memset(first, poison, inner);
    char* data = guard_start ? first : first + (inner - bytes) / alignment * alignment;
    regions[region_count++] = {name, data, bytes, first, first + inner};
    return data;
}

// The region whose guards or bytes hold an address, if any.
inline const Region* region_near(const void* address) {
    for (const Region* region = regions; region < regions + region_count; region++)
        if (address >= region->first_page - guard_bytes && address < region->past_pages + guard_bytes) return region;
    return nullptr;
}

inline const Entry* find(const Entry* entries, int count, const char* name) {
    for (int k = 0; k < count; k++)
        if (!strcmp(entries[k].name, name)) return entries + k;
    return nullptr;
}

inline bool has_buffer(const char* name) { return find(buffer_entries, buffer_count, name); }
inline bool has_number(const char* name) { return find(number_entries, number_count, name); }

inline size_t buffer_bytes(const char* name) {
    const Entry* entry = find(buffer_entries, buffer_count, name);
    return entry ? regions[entry->integer].bytes : 0;
}

// A buffer that was not given is a pointer that faults, as missing input, when it is used.
inline char* buffer(const char* name) {
    const Entry* entry = find(buffer_entries, buffer_count, name);
    return entry ? regions[entry->integer].data : guarded(name, 0);
}

template <class T>
T number(const char* name) {
    const Entry* entry = find(number_entries, number_count, name);
    if (!entry) fault("input", "the inputs have no value for %s", name);
    if constexpr (__is_enum(T)) return T(entry->integer);
    else if constexpr (__is_class(T)) return T(float(entry->real));
    else if constexpr (__is_same(T, bool) || T(0.5) != T(0)) return T(entry->real);
    else return T(entry->integer);
}

inline void on_signal(int number, siginfo_t* info, void* context) {
#if defined(__linux__) && defined(__x86_64__)
    signal_pc = (void*)((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP];
    signal_frame = (void*)((ucontext_t*)context)->uc_mcontext.gregs[REG_RBP];
#elif defined(__linux__) && defined(__aarch64__)
    signal_pc = (void*)((ucontext_t*)context)->uc_mcontext.pc;
    signal_frame = (void*)((ucontext_t*)context)->uc_mcontext.regs[29];
#endif
    if (trap_means_misaligned && (number == SIGILL || number == SIGTRAP))
        fault("align", "an access is not aligned to the size of its type");
    if (number == SIGFPE) fault("overflow", "an integer is divided by zero");
    if (number != SIGSEGV && number != SIGBUS) fault("crash", "the kernel stopped: %s", strsignal(number));
    const Region* region = region_near(info->si_addr);
    if (!region) fault("bounds", "an access is far outside every buffer, or through a null pointer");
    if (!region->bytes && region >= regions + given_regions)
        fault("input", "the kernel reaches %s, which the inputs and the launch file leave out", region->name);
    fault("bounds", "an access reaches byte %td of %s, which has %zu", (char*)info->si_addr - region->data,
          region->name, region->bytes);
}

inline void catch_signals() {
    static char stack[1 << 17];
    stack_t alternate = {};
    alternate.ss_sp = stack;
    alternate.ss_size = sizeof stack;
    sigaltstack(&alternate, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    const int caught[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
    for (int number : caught) sigaction(number, &action, nullptr);
}

inline void start(char** argv) {
    FILE* request = fopen(argv[1], "rb");
    reply_path = argv[2];
    bool read = request && fscanf(request, "%d %d %d %d %d %d", &poison, &guard_start, &alignment, &given_regions,
                                  &buffer_count, &number_count) == 6;
    for (size_t k = 0, bytes; read && k < size_t(given_regions); k++)
        if ((read = fscanf(request, "%zu", &bytes) == 1)) guarded("a buffer", bytes);
    buffer_entries = (Entry*)calloc(buffer_count + number_count + 1, sizeof(Entry));
    number_entries = buffer_entries + buffer_count;
    for (Entry* entry = buffer_entries; read && entry < number_entries + number_count; entry++) {
        read = fscanf(request, "%255s %llu", entry->name, &entry->integer) == 2;
        if (entry < number_entries) regions[entry->integer].name = entry->name;
        else read = read && fscanf(request, "%la", &entry->real) == 1;
    }
    read = read && fgetc(request) == '\n';
    for (int k = 0; read && k < given_regions; k++)
        read = fread(regions[k].data, 1, regions[k].bytes, request) == regions[k].bytes;
    if (!read) fault("toolchain", "the kernel's process cannot read its inputs");
    fclose(request);
    catch_signals();
}

// The block "@arguments", with `address(name)` stored at each offset that the lines of "@pointers" give.
template <class Address>
char* pack_arguments(Address address) {
    size_t bytes = buffer_bytes("@arguments"), offset;
    char *block = (char*)memcpy(malloc(bytes), buffer("@arguments"), bytes), name[256];
    int length;
    for (const char* line = buffer("@pointers"); sscanf(line, "%zu %255s%n", &offset, name, &length) == 2; line += length)
        *(uint64_t*)(block + offset) = (uint64_t)address(strdup(name));
    return block;
}

// Finds stores that missed a region but stopped short of its guard pages.
inline void check_margins(const Region& region) {
    const char* margins[2][2] = {{region.first_page, region.data}, {region.data + region.bytes, region.past_pages}};
    for (auto& margin : margins)
        for (const char* byte = margin[0]; byte < margin[1]; byte++)
            if (*byte != char(poison))
                fault("bounds", "a store reaches byte %td of %s, which has %zu", byte - region.data, region.name,
                      region.bytes);
}

inline void finish() {
    describe_runner = nullptr;
    for (int k = 0; k < region_count; k++) check_margins(regions[k]);
    FILE* reply = fopen(reply_path, "wb");
    bool written = reply;
    for (int k = 0; written && k < given_regions; k++)
        written = fwrite(regions[k].data, 1, regions[k].bytes, reply) == regions[k].bytes;
    if (!written || fclose(reply)) fault("toolchain", "the kernel's process cannot write its results");
}

}  // namespace tilex
