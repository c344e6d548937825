// TPipe's buffers, queues and event ids. Queues synchronise with the same flags as a kernel's own calls.
#include "state.h"

namespace AscendC::model {

constexpr int max_buffers_at_position = 8;
// On a cube core, TPipe keeps these M_MTE1 flags set for itself.
constexpr int kept_cube_events = 3;

static Int idle_event(HardEvent event) {
    int id = __builtin_ctz(~unsigned(core->events_taken[int(event)]));
    if (id == event_ids) fail("sync", "needs a ninth %s_%s event id", TILEX_EVENT_NAME(event));
    return id;
}

Int free_event(HardEvent event, bool take, Site site) {
    enter({take ? "AllocEventID" : "FetchEventID", site});
    if (!core->has_pipe) fail("sync", "needs a TPipe");
    Int id = idle_event(event);
    core->events_taken[int(event)] |= take << id;
    return id;
}

void release_event(HardEvent event, Int id) { core->events_taken[int(event)] &= ~(1 << (id & 7)); }

static void hand_over(Slot& slot, HardEvent event) {
    slot.event = event;
    slot.event_id = idle_event(event);
    core->events_taken[int(event)] |= 1 << slot.event_id;
    raise(event, slot.event_id);
}

static void take_over(Slot& slot) {
    if (slot.event_id < 0) return;
    await(slot.event, slot.event_id);
    release_event(slot.event, std::exchange(slot.event_id, -1));
}

void open_pipe(Site site) {
    enter({"TPipe", site});
    if (core->has_pipe) fail("sync", "is created while another exists");
    core->has_pipe = true;
    core->slot_count = core->buffer_count = 0;
    std::ranges::fill(core->tops, 0);
    std::ranges::fill(core->events_taken, 0);
    if (core->identity.is_vector) return;
    for (int id = 0; id < kept_cube_events; id++) raise(HardEvent::M_MTE1, free_event(HardEvent::M_MTE1, true, site));
}

void close_pipe() {
    if (!std::exchange(core->has_pipe, false)) return;
    for (Slot* slot = core->slots; slot < core->slots + core->slot_count; slot++) {
        if (slot->state == Slot::Queued) {
            enter({"EnQue", core->flags[int(slot->event)][slot->event_id].site});
            fail("sync", "has no DeQue: its flag is still set when the kernel ends");
        }
        take_over(*slot);
    }
    if (core->identity.is_vector) return;
    for (int id = 0; id < kept_cube_events; id++) await(HardEvent::M_MTE1, id);
}

static Place within(Memory memory, Int address, Int bytes, Int limit) {
    if (memory >= Global) fail("type", "is given a position that is not on the chip");
    Int end = address + round_up(bytes, block_bytes);
    if (bytes < 0 || end > limit)
        fail("capacity", "brings %s to %lld B, over the %lld B that may be used", memory_names[memory], (long long)end,
             (long long)limit);
    if (memory == UB) counts.ub_bytes = std::max<uint64_t>(counts.ub_bytes, end);
    return {memory, address, address, end};
}

Place reserve(Pool* pool, Memory memory, Int bytes, Site site) {
    enter({"InitBuffer", site});
    if (!core->has_pipe) fail("sync", "needs a TPipe");
    if (pool && pool->memory != memory) fail("type", "takes a buffer from a pool in another memory");
    if (!pool && ++core->buffer_count > max_buffers) fail("capacity", "makes more than %d buffers", max_buffers);
    Int& top = pool ? pool->top : core->tops[memory % Global];
    Place at = within(memory, top, bytes, pool ? pool->end : capacities[memory % Global]);
    top = at.end;
    forget(at);
    return at;
}

Place fixed_place(Memory memory, Int address, Int bytes, Site site) {
    enter({"LocalTensor", site});
    return within(memory, address, bytes, capacities[memory % Global]);
}

Place part_of(const Place& whole, Int offset, Int bytes, Site site) {
    enter({"Get", site});
    if (whole.memory == Nowhere) fail("uninit", "is called before InitBuffer");
    if (offset % block_bytes) fail("align", "has an offset of %lld B, which is no multiple of 32", (long long)offset);
    Int start = whole.begin + offset, end = start + round_up(bytes, block_bytes);
    if (end > whole.end)
        fail("bounds", "asks for bytes up to %lld of a buffer of %lld B", (long long)(end - whole.begin),
             (long long)(whole.end - whole.begin));
    return {whole.memory, start, start, end};
}

void reset_pool(Pool& pool) {
    auto is_inside = [&](const Slot& slot) {
        return slot.at.memory == pool.memory && slot.at.begin >= pool.begin && slot.at.end <= pool.end;
    };
    for (Slot* slot = core->slots; slot < core->slots + core->slot_count; slot++)
        if (is_inside(*slot) && slot->state != Slot::Queued) take_over(*slot), slot->queue = nullptr;
    while (core->slot_count && !core->slots[core->slot_count - 1].queue) core->slot_count--;
    pool.top = pool.begin;
}

void init_queue(Pool* pool, Queue& queue, Int buffers, Int bytes, Site site) {
    enter({"InitBuffer", site});
    require_range("a buffer count of", buffers, 1, max_buffers - core->slot_count);
    auto is_alike = [&](const Slot& slot) { return slot.queue && slot.position == queue.position; };
    if (std::count_if(core->slots, core->slots + core->slot_count, is_alike) + buffers > max_buffers_at_position)
        fail("capacity", "makes more than %d queue buffers at one position", max_buffers_at_position);
    queue.slots = core->slots + core->slot_count;
    queue.size = buffers;
    queue.cursor = queue.waiting = 0;
    core->slot_count += buffers;
    for (Slot* slot = queue.slots; slot < queue.slots + buffers; slot++) {
        *slot = {Slot::Free, &queue, queue.position, reserve(pool, memory_of(queue.position), bytes, site), {}, -1};
        slot->at.slot = slot;
    }
}

HardEvent queue_event(TPosition from, TPosition to) {
    Memory source = memory_of(from), target = memory_of(to);
    if (source == Global)
        return target == UB ? HardEvent::MTE2_V : target == L1 ? HardEvent::MTE2_MTE1 : HardEvent::MTE2_M;
    if (source == UB)
        return target == Global ? HardEvent::V_MTE3 : target == UB ? HardEvent::MTE2_MTE3 : HardEvent::MTE3_MTE1;
    return source == L1 ? HardEvent::MTE1_M : HardEvent::M_FIX;
}

bool has_idle(const Queue& queue) {
    return std::any_of(queue.slots, queue.slots + queue.size,
                       [](const Slot& slot) { return slot.state == Slot::Free; });
}

Place allocate(Queue& queue, Site site) {
    enter({"AllocTensor", site});
    if (!queue.slots) fail("sync", "is called before InitBuffer");
    if (!has_idle(queue)) fail("sync", "never returns: all %d of the queue's buffers are in use", queue.size);
    Slot* slot;
    do slot = queue.slots + std::exchange(queue.cursor, (queue.cursor + 1) % queue.size);
    while (slot->state != Slot::Free);
    slot->state = Slot::Held;
    take_over(*slot);
    forget(slot->at);
    return slot->at;
}

static Slot& held_slot(const Queue& queue, const Place& tensor) {
    Slot* slot = tensor.slot;
    if (!slot || slot < queue.slots || slot >= queue.slots + queue.size)
        fail("sync", "is given a tensor that this queue did not allocate");
    if (slot->state != Slot::Held)
        fail("sync", "is given a tensor that is %s",
             slot->state == Slot::Free ? "already freed" : "still in the queue");
    return *slot;
}

void enqueue(Queue& queue, const Place& tensor, HardEvent event, Site site) {
    enter({"EnQue", site});
    Slot& slot = held_slot(queue, tensor);
    if (queue.depth && queue.waiting == queue.depth) fail("sync", "overfills a queue of depth %d", queue.depth);
    slot.state = Slot::Queued;
    queue.order[queue.waiting++] = &slot;
    hand_over(slot, event);
}

Place dequeue(Queue& queue, const Place* expected, Site site) {
    enter({"DeQue", site});
    Slot **end = queue.order + queue.waiting,
         **next = expected ? std::find(queue.order, end, expected->slot) : queue.order;
    if (next == end) fail("sync", "finds nothing in the queue");
    Slot& slot = **next;
    std::copy(next + 1, end, next);
    queue.waiting--;
    slot.state = Slot::Held;
    take_over(slot);
    return slot.at;
}

void release(Queue& queue, const Place& tensor, Site site) {
    enter({"FreeTensor", site});
    Slot& slot = held_slot(queue, tensor);
    HardEvent forward = queue_event(queue.from, queue.to);
    slot.state = Slot::Free;
    hand_over(slot, HardEvent(target_of(forward) * 8 + source_of(forward)));
}

void drain(Queue& queue) {
    for (Slot* slot = queue.slots; slot < queue.slots + queue.size; slot++)
        if (slot->state == Slot::Free) take_over(*slot), slot->queue = nullptr;
}

}  // namespace AscendC::model
