// Launches, and the order that flags and barriers give. Instructions take effect as they are issued; clocks record
// what the chip would guarantee. Each core runs on a fiber until it ends or waits for another.
#include "state.h"

namespace AscendC::model {

constexpr size_t stack_bytes = 4 << 20;
constexpr int all_cores_mode = 3, sync_all_id = cross_ids;

struct Fiber {
    ucontext_t context;
    std::unique_ptr<char[]> stack{new char[stack_bytes]};
    Core core;
    bool is_done;
    Call waits_at;
    Int waits_for;
};

static ucontext_t scheduler;
static Fiber* running;
static std::vector<std::unique_ptr<Fiber>> fibers, spare_fibers;
static void (*launched)(void*);
static void* launched_context;
static uint32_t issued, core_count;
// By mode, group and id: the signals of each sender that still wait for its partners'.
static std::map<std::array<Int, 3>, std::map<uint32_t, std::deque<Knowledge>>> partial_signals;
static std::map<std::pair<uint32_t, Int>, std::deque<Knowledge>> delivered;
static Call last_signal;

void fail(const char* kind, const char* format, ...) {
    char message[600], who[64] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    if (core)
        snprintf(who, sizeof who, " (%s core %lld)", core->identity.is_vector ? "vector" : "cube",
                 (long long)core->identity.index);
    tilex::fault(kind, "%s\x1f%d\x1f%s %s%s", now.call.site.file, now.call.site.line, now.call.name, message, who);
}

void enter(Call call) {
    now.call = call;
    if (!core) fail("type", "is called outside a kernel");
}

void issue(pipe_t pipe, Call call) {
    enter(call);
    if (++issued == 0) fail("timeout", "passes the model's limit of 2^32 instructions");
    now = {call, pipe, issued};
    core->clocks[PIPE_S][PIPE_S] = issued;
}

bool issue_on(bool vector_side, pipe_t pipe, Call call) {
    issue(pipe, call);
    if (core->identity.is_vector == vector_side) return true;
    if (launch_shape.cubes && launch_shape.vectors) return false;
    fail("type", "needs a %s core, and this kernel has none", vector_side ? "vector" : "cube");
}

void require_range(const char* what, Int value, Int least, Int most) {
    if (value < least || value > most)
        fail("capacity", "has %s %lld, outside %lld to %lld", what, (long long)value, (long long)least,
             (long long)most);
}

void require_type(Type type, unsigned allowed) {
    if (!(allowed >> type & 1)) fail("type", "does not take %s on this chip", type_names[type]);
}

const Identity& identity() {
    if (!core) tilex::fault("type", "a core's index or kind is asked for outside a kernel");
    return core->identity;
}

Int tiling_key() {
    for (const char* name : {"tiling_key", "TILING_KEY", "tilingKey"})
        if (tilex::has_number(name)) return tilex::number<Int>(name);
    tilex::fault("input", "the kernel tests its tiling key: give tiling_key under constants");
}

void trap(Site site) { enter({"Trap", site}), fail("crash", "stops the kernel"); }

// Order inside a core.

static void merge(Clock& into, const Clock& from) {
    for (int pipe = 0; pipe < pipe_count; pipe++) into[pipe] = std::max(into[pipe], from[pipe]);
}

// The scalar unit issues every instruction, so what it waits for precedes all that follow.
void learn(pipe_t pipe, const Clock& clock) {
    if (pipe != PIPE_S) return merge(core->clocks[pipe], clock);
    for (Clock& each : core->clocks) merge(each, clock);
}

static Clock when_idle(pipe_t pipe) {
    Clock clock = core->clocks[pipe];
    clock[pipe] = issued;
    return clock;
}

static pipe_t source_of(HardEvent event) { return pipe_t(int(event) / 8); }
static pipe_t target_of(HardEvent event) { return pipe_t(int(event) % 8); }
#define TILEX_EVENT_NAME(event) pipe_names[source_of(event)], pipe_names[target_of(event)]

static Flag& flag_of(HardEvent event, Int id) {
    if (id < 0 || id >= event_ids) fail("sync", "has event id %lld; ids run from 0 to 7", (long long)id);
    return core->flags[int(event)][id];
}

static void raise(HardEvent event, Int id) {
    pipe_t source = source_of(event);
    if (source == target_of(event)) return learn(source, when_idle(source));
    Flag& flag = flag_of(event, id);
    if (flag.is_set)
        fail("sync", "sets flag %s_%s %d, which line %d set and nothing has waited for", TILEX_EVENT_NAME(event),
             int(id), flag.site.line);
    flag = {true, when_idle(source), now.call.site};
    counts.flags++;
}

static void await(HardEvent event, Int id) {
    if (source_of(event) == target_of(event)) return;
    Flag& flag = flag_of(event, id);
    if (!flag.is_set) fail("sync", "waits for flag %s_%s %d, which is not set", TILEX_EVENT_NAME(event), int(id));
    flag.is_set = false;
    learn(target_of(event), flag.clock);
}

void set_flag(HardEvent event, Int id, Site site) { enter({"SetFlag", site}), raise(event, id); }
void wait_flag(HardEvent event, Int id, Site site) { enter({"WaitFlag", site}), await(event, id); }

static void drain_pipes() {
    for (Clock& clock : core->clocks) clock.fill(issued);
}

void barrier(pipe_t pipe, Site site) {
    enter({"PipeBarrier", site});
    if (pipe == PIPE_S) fail("sync", "is not allowed on PIPE_S");
    (pipe == PIPE_ALL ? counts.full_barriers : counts.barriers)++;
    pipe == PIPE_ALL ? drain_pipes() : learn(pipe, when_idle(pipe));
}

// Order between cores. The cores of a block are numbered together, its cube core first.

static void merge(Knowledge& into, const Knowledge& from) {
    into.resize(core_count);
    for (size_t other = 0; other < from.size(); other++) merge(into[other], from[other]);
}

static void signal(int mode, pipe_t pipe, Int id) {
    Int blocks = core->identity.blocks, width = launch_shape.cubes + launch_shape.vectors;
    if (blocks * launch_shape.cubes > cube_cores || blocks * launch_shape.vectors > vector_cores)
        fail("sync", "needs all %lld blocks to run at once, and the chip has too few cores", (long long)blocks);
    bool is_vector = core->identity.is_vector, in_block = mode == 1 || mode == 2;
    if ((mode == 1 && !is_vector) || (mode == 2 && !(launch_shape.cubes && launch_shape.vectors)))
        fail("sync", "has mode %d, for which this core has no partner", mode);
    std::vector<uint32_t> senders, receivers;
    for (uint32_t other = 0; other < core_count; other++) {
        if (in_block && other / width != core->id / width) continue;
        bool is_alike = mode == all_cores_mode || (other % width >= launch_shape.cubes) == is_vector;
        if (is_alike) senders.push_back(other);
        if (is_alike != (mode == 2)) receivers.push_back(other);
    }
    Knowledge known = core->remote;
    known.resize(core_count);
    merge(known[core->id], when_idle(pipe));
    auto& sent = partial_signals[{mode, senders[0], id}];
    sent[core->id].push_back(known);
    last_signal = now.call;
    counts.flags++;
    if (sent.size() < senders.size()) return;
    for (uint32_t sender : senders) {
        merge(known, sent[sender].front());
        sent[sender].pop_front();
        if (sent[sender].empty()) sent.erase(sender);
    }
    for (uint32_t receiver : receivers) {
        auto& inbox = delivered[{receiver, id}];
        if (inbox.size() == 15) fail("sync", "can raise flag %d past 15 before the other side answers", int(id));
        inbox.push_back(known);
    }
}

static void receive(Int id) {
    auto& inbox = delivered[{core->id, id}];
    running->waits_at = now.call;
    running->waits_for = id;
    while (inbox.empty()) swapcontext(&running->context, &scheduler);
    merge(core->remote, inbox.front());
    learn(PIPE_S, inbox.front()[core->id]);
    inbox.pop_front();
}

void cross_set(int mode, pipe_t pipe, Int id, Site site) {
    enter({"CrossCoreSetFlag", site});
    if (mode > 2 || pipe == PIPE_S || pipe == PIPE_ALL || id < 0 || id >= cross_ids)
        fail("sync", "takes modes 0 to 2, ids 0 to 15 and a pipe other than PIPE_S and PIPE_ALL");
    signal(mode, pipe, id);
}

void cross_wait(Int id, Site site) { enter({"CrossCoreWaitFlag", site}), receive(id); }

void sync_all(bool vectors_only, Site site) {
    enter({"SyncAll", site});
    counts.full_barriers++;
    drain_pipes();
    if (vectors_only && !core->identity.is_vector) return;
    signal(vectors_only ? 0 : all_cores_mode, PIPE_MTE3, sync_all_id);
    receive(sync_all_id);
}

// Launches.

static void run_core() {
    launched(launched_context);
    close_pipe();
    for (int event = 0; event < 64; event++)
        for (int id = 0; id < event_ids; id++)
            if (Flag& flag = core->flags[event][id]; flag.is_set) {
                enter({"the kernel", flag.site});
                fail("sync", "ends with flag %s_%s %d still set", TILEX_EVENT_NAME(HardEvent(event)), id);
            }
    running->is_done = true;
}

static std::unique_ptr<Fiber> new_fiber(uint32_t id, Int blocks) {
    auto fiber = spare_fibers.empty() ? std::make_unique<Fiber>() : std::move(spare_fibers.back());
    if (!spare_fibers.empty()) spare_fibers.pop_back();
    Core fresh{};
    for (int memory = 0; memory < Global; memory++)
        if (auto& bank = fresh.banks[memory] = std::move(fiber->core.banks[memory])) {
            bank->shadow.clear(bank->used);
            std::fill_n(bank->garbage.begin(), std::exchange(bank->used, 0), 0xFF);
        }
    Int width = launch_shape.cubes + launch_shape.vectors, block = id / width, part = id % width - launch_shape.cubes;
    fresh.id = id;
    fresh.identity = part < 0 ? Identity{block, blocks, 0, 1, false}
                              : Identity{block * launch_shape.vectors + part, blocks, part, launch_shape.vectors, true};
    fiber->core = std::move(fresh);
    fiber->is_done = false;
    getcontext(&fiber->context);
    fiber->context.uc_stack.ss_sp = fiber->stack.get();
    fiber->context.uc_stack.ss_size = stack_bytes;
    fiber->context.uc_link = &scheduler;
    makecontext(&fiber->context, run_core, 0);
    return fiber;
}

static void resume(std::unique_ptr<Fiber> fiber) {
    running = fiber.get();
    core = &fiber->core;
    swapcontext(&scheduler, &fiber->context);
    (fiber->is_done ? spare_fibers : fibers).push_back(std::move(fiber));
}

void launch(Shape shape, Int blocks, void (*kernel)(void*), void* context, Site site) {
    now.call = {"the launch", site};
    require_range("a block count of", blocks, 1, 65535);
    auto_sync = tilex::setting("auto_sync");
    launch_shape = shape, launched = kernel, launched_context = context, launch_start = issued;
    counts.cores += core_count = blocks * (shape.cubes + shape.vectors);
    for (uint32_t id = 0; id < core_count; id++) {
        resume(new_fiber(id, blocks));
        if (fibers.size() > vector_cores + cube_cores) break;
    }
    while (!fibers.empty()) {
        auto is_ready = [](auto& fiber) { return !delivered[{fiber->core.id, fiber->waits_for}].empty(); };
        auto ready = std::find_if(fibers.begin(), fibers.end(), is_ready);
        if (ready == fibers.end()) {
            core = &fibers[0]->core;
            enter(fibers[0]->waits_at);
            fail("sync", "never returns: not every core that it waits for sets the flag");
        }
        auto fiber = std::move(*ready);
        fibers.erase(ready);
        resume(std::move(fiber));
    }
    core = nullptr;
    now.call = last_signal;
    auto is_left = [](auto& entry) { return !entry.second.empty(); };
    if (std::ranges::any_of(delivered, is_left) || std::ranges::any_of(partial_signals, is_left))
        fail("sync", "has no matching wait: the kernel ends with a flag between cores still set");
    end_launch_in_memory();
    launch_start = issued;
}

void finish(int status) {
    if (status) tilex::fault("input", "the launcher refuses these arguments, with status %d", status);
    if (tilex::buffer_bytes("@counts") == sizeof counts) memcpy(tilex::buffer("@counts"), &counts, sizeof counts);
}

}  // namespace AscendC::model
