// Runs a grid on a CPU: blocks in turn, one fiber a thread, switching at barriers and SIMD operations.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include "fibers.h"

#include <setjmp.h>
#include <ucontext.h>

#include "tilex_host.h"

namespace tilex {

static Thread host;
Thread* self = &host;
Triple block_position, block_size, grid_size;
bool used_atomics;
Tally tally;

namespace {

constexpr int max_threads = 1024;
constexpr size_t stack_bytes = 512 << 10, stack_guard_bytes = 64 << 10;

enum class State { ready, at_meeting, at_barrier, done };

struct Fiber : Thread {
    State state;
    bool started;
    jmp_buf resume;
    void* slot;
    void (*combine)(const Lanes&);
    // Set by the scheduler, so that the fault is raised on this thread's own stack and gets its line.
    const char* divergence;
};

Fiber fibers[max_threads];
jmp_buf scheduler;
void (*running_kernel)(void*);
void* running_context;
bool reversed;
const Region* shared_regions[max_regions];
int shared_count;
size_t shared_bytes, shared_limit = -1;
// The names that the inputs leave out, one a line, and their count.
char left_out[1 << 14];
unsigned left_out_count;

Fiber& current() { return *static_cast<Fiber*>(self); }

void pause(State state) {
    current().state = state;
    if (!_setjmp(current().resume)) _longjmp(scheduler, 1);
    if (current().divergence) fail("divergence", current().divergence);
}

void fiber_main() {
    for (;;) {
        running_kernel(running_context);
        pause(State::done);
    }
}

__attribute__((noinline)) void start_fiber(Fiber& fiber) {
    char* stack = (char*)mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) fault("toolchain", "there is no memory for the threads' stacks");
    mprotect(stack, stack_guard_bytes, PROT_NONE);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = stack_bytes;
    makecontext(&context, fiber_main, 0);
    fiber.started = true;
    setcontext(&context);
}

__attribute__((noinline)) void resume(Fiber& fiber) {
    self = &fiber;
    if (_setjmp(scheduler)) return;
    if (fiber.started) _longjmp(fiber.resume, 1);
    start_fiber(fiber);
}

// Negative if `a` is behind `b` in the program, zero if both are at one operation on one trip.
int compare(const Thread& a, const Thread& b) {
    for (int k = 0; k < a.depth && k < b.depth; k++) {
        if (a.path[k].site != b.path[k].site) return a.path[k].site < b.path[k].site ? -1 : 1;
        if (a.path[k].trip != b.path[k].trip) return a.path[k].trip < b.path[k].trip ? -1 : 1;
    }
    return b.depth - a.depth;  // a call's arguments come before the call
}

unsigned ordered(unsigned k, unsigned count) { return reversed ? count - 1 - k : k; }

// Runs one SIMD group until each lane has ended or waits at a barrier. The lanes furthest behind always meet
// first, so those that took different branches join again before the next operation that they share.
void run_simd_group(Fiber* group, unsigned count) {
    for (;;) {
        for (unsigned k = 0; k < count; k++)
            if (group[ordered(k, count)].state == State::ready) resume(group[ordered(k, count)]);
        Fiber* behind = nullptr;
        Lanes lanes = {};
        for (unsigned k = 0; k < count; k++) {
            Fiber& fiber = group[k];
            lanes.alive |= unsigned(fiber.state != State::done) << k;
            if (fiber.state != State::at_meeting) continue;
            int order = behind ? compare(fiber, *behind) : -1;
            if (order < 0) behind = &fiber, lanes.active = 0;
            if (order <= 0 && fiber.combine == behind->combine) lanes.active |= 1u << k, lanes.slots[k] = fiber.slot;
        }
        if (!behind) return;
        self = behind;
        behind->combine(lanes);
        tally.simd_operations++;
        for (unsigned k = 0; k < count; k++)
            if (lanes.active >> k & 1) group[k].state = State::ready;
    }
}

// Lets the block past its barrier; false once all threads have ended.
bool pass_barrier(unsigned count) {
    Fiber* waiting = nullptr;
    for (Fiber* fiber = fibers; fiber < fibers + count; fiber++)
        if (fiber->state == State::at_barrier && (!waiting || compare(*fiber, *waiting) < 0)) waiting = fiber;
    for (Fiber* fiber = fibers; waiting && fiber < fibers + count; fiber++) {
        if (fiber->state == State::done ? !fiber->returned_early : compare(*fiber, *waiting)) {
            waiting->divergence = "only some threads of the block reach this barrier";
            resume(*waiting);
        }
        if (fiber->state == State::at_barrier) fiber->state = State::ready, fiber->returned_early = false;
    }
    tally.barriers += bool(waiting);
    return waiting;
}

Triple unflatten(size_t index, Triple size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

void run_block(unsigned count) {
    for (int k = 0; k < shared_count; k++) poison_bytes(shared_regions[k]->data, shared_regions[k]->bytes);
    for (unsigned k = 0; k < count; k++) fibers[k].state = State::ready, fibers[k].returned_early = false;
    unsigned groups = (count + simd_width - 1) / simd_width;
    do {
        for (unsigned k = 0; k < groups; k++) {
            unsigned first = ordered(k, groups) * simd_width;
            run_simd_group(fibers + first, count - first < simd_width ? count - first : simd_width);
        }
    } while (pass_barrier(count));
}

void describe(char* text, size_t size) {
    Triple block = block_position;
    if (self != &host) snprintf(text, size, "thread %u of block %u, %u, %u", self->index, block.x, block.y, block.z);
}

const Entry* find_number(const Name& name) {
    const Entry* exact = find(number_entries, number_count, name.text);
    return exact ? exact : find(number_entries, number_count, Name(name, "").text);
}

// Runs before the kernel's file initialises its constants.
__attribute__((constructor(101))) void load_inputs(int, char** argv) {
    start(argv);
    describe_runner = describe;
    reversed = setting("reversed");
}

}  // namespace

void fail(const char* kind, const char* message) { fault(kind, "%s", message); }

void run_grid(Triple grid, Triple threads, void (*kernel)(void*), void* context) {
    grid_size = grid, block_size = threads, running_kernel = kernel, running_context = context;
    unsigned count = threads.x * threads.y * threads.z;
    for (unsigned k = 0; k < count; k++) fibers[k].index = k, fibers[k].position = unflatten(k, threads);
    size_t blocks = size_t(grid.x) * grid.y * grid.z;
    for (size_t k = 0; k < blocks; k++) {
        block_position = unflatten(reversed ? blocks - 1 - k : k, grid);
        run_block(count);
        tally.threads += count;
    }
    self = &host;
}

void block_barrier() { pause(State::at_barrier); }

void meet(void* slot, void (*combine)(const Lanes&)) {
    current().slot = slot, current().combine = combine;
    pause(State::at_meeting);
}

// 0xFF is NaN in every float type. Any other poison alternates in sign, so that neither min nor max ignores it.
void poison_bytes(void* data, Size bytes) {
    memset(data, poison, bytes);
    for (Size k = 4; poison != 0xFF && k + 4 <= bytes; k += 8) memset((char*)data + k, poison | 0x80, 4);
}

void limit_shared(Size bytes) { shared_limit = bytes, shared_bytes = 0; }

void expect_alignment_traps() { trap_means_misaligned = true; }

void* shared(const char* name, Size bytes) {
    if ((shared_bytes += bytes) > shared_limit)
        fault("capacity", "with %s, a block needs %zu bytes of on-chip memory; the limit is %zu", name, shared_bytes,
              shared_limit);
    char* data = guarded(name, bytes);
    shared_regions[shared_count++] = regions + region_count - 1;
    poison_bytes(data, bytes);
    return data;
}

// Each region lies in the middle of a window of its own, so that a stray address still names it.
constexpr unsigned window_bytes = 1 << 23;

unsigned shared_address(const void* place) {
    for (int k = 0; k < shared_count; k++)
        if (region_near(place) == shared_regions[k])
            return (k + 1) * window_bytes + ((const char*)place - shared_regions[k]->data);
    fail("bounds", "a pointer that is taken as shared is not");
}

char* shared_pointer(unsigned address, Size bytes) {
    unsigned k = (address + window_bytes / 2) / window_bytes - 1;
    if (k >= unsigned(shared_count)) fail("bounds", "an access is far outside all shared memory");
    const Region& region = *shared_regions[k];
    int offset = address - (k + 1) * window_bytes;
    if (bytes && (offset < 0 || offset + bytes > region.bytes))
        fault("bounds", "an access reaches byte %d of %s, which has %zu", offset, region.name, region.bytes);
    return region.data + offset;
}

void* packed_arguments() { return pack_arguments(buffer); }

Name::Name(const char* whole) { snprintf(text, sizeof text, "%s", whole); }

// The parent loses the underscores that follow a reserved word; with no field, that is all.
Name::Name(const Name& parent, const char* field) {
    int length = strlen(parent.text);
    while (length > 1 && parent.text[length - 1] == '_') length--;
    snprintf(text, sizeof text, *field ? "%.*s_%s" : "%.*s", length, parent.text, field);
}

Name::Name(const Name& parent, int position) : Name(parent, "") {
    snprintf(text + strlen(text), sizeof text - strlen(text), "_%d", position);
}

bool is_given(const Name& name) { return find_number(name); }

bool has_parts(const Name& name) {
    Name prefix(name, "?");
    for (int k = 0; k < number_count; k++)
        if (!strncmp(number_entries[k].name, prefix.text, strlen(prefix.text) - 1)) return true;
    return false;
}

// The setting "vary" is -1 to change every stand-in, or k to change only the k-th, counting from 1.
Number given(const Name& name) {
    if (const Entry* entry = find_number(name)) return {entry->integer, entry->real};
    snprintf(left_out + strlen(left_out), sizeof left_out - strlen(left_out), "%s\n", name.text);
    bool varied = setting("vary") == ++left_out_count || setting("vary") == Size(-1);
    return {varied, double(varied)};
}

void does_not_fit(const Name& name) {
    fault("input", "%s is %.17g, which its type cannot hold", name.text, find_number(name)->real);
}

bool is_buffer(const char* name) { return has_buffer(name) || setting(Name("absent", name).text); }

void* buffer_argument(const char* name, int element) {
    if (setting(Name("absent", name).text)) return nullptr;
    int found = setting(Name("element", name).text);
    if (found && element && found != element)
        fault("input", "the kernel takes %s as %d-bit %s, but the inputs hold another type", name, element / 4 * 8,
              element & 1 ? "floats" : "integers");
    return buffer(name);
}

Size setting(const char* name) {
    char key[300];
    snprintf(key, sizeof key, "@%s", name);
    return has_number(key) ? number<Size>(key) : 0;
}

Triple triple(const char* name) {
    auto axis = [&](int k) { return unsigned(setting(Name(name, k).text)); };
    return {axis(0), axis(1), axis(2)};
}

static void count_access(const char* place, size_t bytes, Size& total) {
    auto holds = [&](const Region& region) { return size_t(place - region.data) < region.bytes; };
    for (int k = 0; k < shared_count; k++)
        if (holds(*shared_regions[k])) return void(tally.shared_bytes += bytes);
    for (int k = 0; k < given_regions; k++)
        if (holds(regions[k])) return void((total += bytes, tally.global_accesses++));
}

}  // namespace tilex

// A kernel that is compiled for ThreadSanitizer, but not linked with it, reports each of its accesses here.
#define TILEX_HOOKS(kind, total)                                                                                    \
    TILEX_HOOK(kind, 1, total) TILEX_HOOK(kind, 2, total) TILEX_HOOK(kind, 4, total) TILEX_HOOK(kind, 8, total)     \
    TILEX_HOOK(kind, 16, total)                                                                                     \
    void __tsan_##kind##_range(void* place, long bytes) { tilex::count_access((char*)place, bytes, total); }
#define TILEX_HOOK(kind, bytes, total)                                                                              \
    void __tsan_##kind##bytes(void* place) { tilex::count_access((char*)place, bytes, total); }                     \
    void __tsan_unaligned_##kind##bytes(void* place) { __tsan_##kind##bytes(place); }
extern "C" {
TILEX_HOOKS(read, tilex::tally.bytes_read)
TILEX_HOOKS(write, tilex::tally.bytes_written)
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit(void*) {}
}

int main() {
    tilex::entry();
    if (tilex::has_buffer("@tally")) memcpy(tilex::buffer("@tally"), &tilex::tally, sizeof tilex::tally);
    snprintf(tilex::buffer("@notes"), tilex::buffer_bytes("@notes"), "%d\n%s", tilex::used_atomics, tilex::left_out);
    tilex::finish();
}
