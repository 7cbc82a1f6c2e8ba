// Runs one block. A warp runs until all its lanes have ended or wait at the block's barrier; then the next one runs.
// This is the maximum skew between warps that a GPU allows, so a missing barrier changes the result.
#include <string.h>

#include "runtime.h"

#pragma GCC visibility push(default)
extern "C" {
HOST_THREAD_LOCAL host::ThreadPosition threadIdx;
HOST_THREAD_LOCAL uint3 blockIdx;
HOST_THREAD_LOCAL host::Fiber* miotriage_fiber;
// Offsets from the thread pointer, which assembly.py makes the kernels add to their shared variables.
HOST_THREAD_LOCAL intptr_t miotriage_static_shared, miotriage_dynamic_shared;
HOST_THREAD_LOCAL bool miotriage_is_logging;

// The bodies differ so that the addresses do.
void miotriage_barrier(host::Fiber*, host::LaneMask) { miotriage_abort("barrier"); }
void miotriage_vote(host::Fiber*, host::LaneMask) { miotriage_abort("vote"); }
void miotriage_yield(host::Fiber*, host::LaneMask) { miotriage_abort("yield"); }
}
#pragma GCC visibility pop

namespace host {
namespace {

size_t get_dynamic_offset(const Launch& launch) {
    return (launch.static_shared + kSharedAlignment - 1) / kSharedAlignment * kSharedAlignment;
}

LaneMask get_lowest_lane(LaneMask lanes) { return lanes & -lanes; }
Fiber& get_first_fiber(Fiber* warp, LaneMask lanes) { return warp[__builtin_ctzll(lanes)]; }

// Every fiber's entry point. Threads that never wait run consecutively on the same stack, as in a loop.
[[noreturn]] void run_threads() {
    Worker& self = *worker;
    void (*const run_thread)() = self.launch->run_thread;
    for (Fiber* fiber = miotriage_fiber;;) {
        run_thread();
        self.ended |= LaneMask{1} << fiber->position.lane;
        if (fiber->next->resume != reinterpret_cast<uintptr_t>(run_threads)) switch_fiber(fiber);
        miotriage_fiber = fiber = fiber->next;
        threadIdx = fiber->position;
    }
}

class Warp {
public:
    Warp(Worker& self, int warp_index)
        : self(self), lanes(self.fibers + warp_index * self.launch->warp_size), state(self.warps[warp_index]) {}

    // Returns when no lane can run before another warp has. Those that have yielded are then `state.ready`.
    void run() {
        LaneMask ready = state.ready, waiting = state.waiting;
        for (state.ready = 0; ready; waiting &= ~(ready | state.ready)) {
            run_lanes(ready);
            waiting = (waiting | ready) & state.live;
            ready = release_lanes(waiting);
        }
        state.waiting = waiting;
    }

private:
    Worker& self;
    Fiber* const lanes;
    WarpState& state;

    void run_lanes(LaneMask ready) {
        if (ready != state.chained) chain_lanes(ready);
        self.ended = 0;
        self.scheduler.next = state.first;
        switch_fiber(&self.scheduler);
        state.live &= ~self.ended;
    }

    void chain_lanes(LaneMask ready) {
        state.chained = ready;
        state.first = &self.scheduler;
        while (ready) {
            const int last = self.launch->reverse ? __builtin_ctzll(ready) : 63 - __builtin_clzll(ready);
            ready ^= LaneMask{1} << last;
            lanes[last].next = state.first;
            state.first = &lanes[last];
        }
    }

    // The lanes of `waiting` that have the same collective and mask as its first lane.
    LaneMask find_first_group(LaneMask waiting) const {
        const Fiber& first = get_first_fiber(lanes, waiting);
        const Collective collective = first.collective;
        const LaneMask mask = first.mask;
        if (waiting == 0xFFFFFFFF) {
            uint64_t differences = 0;
#pragma GCC unroll 32
            for (int lane = 0; lane < 32; ++lane)
                differences |= (lanes[lane].mask ^ mask) | (uintptr_t(lanes[lane].collective) ^ uintptr_t(collective));
            if (!differences) return waiting;
        }
        LaneMask group = 0;
        for (; waiting; waiting &= waiting - 1) {
            const Fiber& other = get_first_fiber(lanes, waiting);
            if (other.collective == collective && other.mask == mask) group |= get_lowest_lane(waiting);
        }
        return group;
    }

    LaneMask complete_group(LaneMask group) {
        const Fiber& first = get_first_fiber(lanes, group);
        if (first.collective) {
            threadIdx = first.position;
            self.collective_site = first.resume - 1;
            first.collective(lanes, group);
            self.collective_site = 0;
        } else if (miotriage_is_logging) {
            log_warp_operation(self, races::Kind::WARP_BARRIER, lanes, group);
        }
        return group;
    }

    // Returns the runnable lanes. Groups without a mask complete last and one at a time, lowest line first, so that
    // divergent lanes can reconverge.
    LaneMask release_lanes(LaneMask waiting) {
        LaneMask ready = 0, earliest = 0, blocked = 0;
        while (waiting) {
            const LaneMask group = find_first_group(waiting);
            const Fiber& first = get_first_fiber(lanes, group);
            waiting &= ~group;
            if (first.collective == miotriage_vote) {
                self.voting = true;
            } else if (first.collective == miotriage_barrier) {
                continue;
            } else if (first.collective == miotriage_yield) {
                state.ready |= group;
            } else if (is_converged(first.mask)) {
                if (!earliest || first.mask < get_first_fiber(lanes, earliest).mask) earliest = group;
            } else if (first.mask & state.live & ~group) {
                blocked = group;
            } else {
                ready |= complete_group(group);
            }
        }
        if (!ready && earliest) return complete_group(earliest);
        if (!ready && !state.ready && blocked) {
            const Fiber& first = get_first_fiber(lanes, blocked);
            fail_divergence(first, get_first_fiber(lanes, first.mask & state.live & ~blocked));
        }
        return ready;
    }
};

bool is_live(const Worker& self, unsigned thread) {
    return self.warps[thread / self.launch->warp_size].live >> self.fibers[thread].position.lane & 1;
}

void count_votes(Worker& self) {
    uint64_t votes = 0;
    for (unsigned i = 0; i < self.threads; ++i)
        if (is_live(self, i) && self.fibers[i].collective == miotriage_vote) votes += self.fibers[i].operands[0];
    for (unsigned i = 0; i < self.threads; ++i) self.fibers[i].operands[0] = votes;
    self.voting = false;
}

// Starts the threads, or lets them pass the block's barrier. Returns false if all have ended.
bool release_block(Worker& self, int warp_count) {
    LaneMask live = 0;
    for (WarpState* warp = self.warps; warp < self.warps + warp_count; ++warp) {
        live |= warp->ready = warp->live;
        warp->waiting = 0;
    }
    return live;
}

void run_to_barrier(Worker& self, int warp_count) {
    for (LaneMask yielded = 1; yielded;) {
        yielded = 0;
        for (int step = 0; step < warp_count; ++step) {
            const int warp_index = self.launch->reverse ? warp_count - 1 - step : step;
            Warp(self, warp_index).run();
            yielded |= self.warps[warp_index].ready;
        }
    }
}

bool is_poison(const char* start, size_t nbytes) {
    return !nbytes || (*start == char(kPoison) && !memcmp(start, start + 1, nbytes - 1));
}

// An untraced kernel's overruns show only in the poison.
void check_shared_memory(const Worker& self) {
    const Launch& launch = *self.launch;
    const char* dynamic = self.shared + get_dynamic_offset(launch);
    if (!is_poison(self.shared - kSharedAlignment, kSharedAlignment))
        fail_launch(Failure::kCrash, "write in front of shared memory", 0);
    if (!is_poison(self.shared + launch.static_shared, get_dynamic_offset(launch) - launch.static_shared))
        fail_launch(Failure::kCrash, "write past the end of the static shared memory", 0);
    if (!is_poison(dynamic + launch.dynamic_shared, kSharedAlignment))
        fail_launch(Failure::kCrash, "write past the end of shared memory: is the launch's shared_mem too small?", 0);
}

}  // namespace

void begin_launch(Worker& self, const Launch& launch) {
    unsigned count = 0;
    for (unsigned z = 0; z < launch.block.z; ++z)
        for (unsigned y = 0; y < launch.block.y; ++y)
            for (unsigned x = 0; x < launch.block.x; ++x, ++count)
                self.fibers[count].position = {{x, y, z}, count & (launch.warp_size - 1)};
    guard_stacks(self, count);
    for (WarpState& warp : self.warps) warp.chained = 0;
    self.threads = count;
    self.launch = &launch;
    self.collective_site = self.voting = 0;
    self.pending_count = miotriage_is_logging = 0;
    miotriage_static_shared = self.shared - static_cast<char*>(__builtin_thread_pointer());
    miotriage_dynamic_shared = miotriage_static_shared + get_dynamic_offset(launch);
    if (launch.shared_variables) {
        memset(self.shared, kPoison, sizeof(uint64_t));  // the guard of every variable's constructor
        clear_cached_bounds(self);
        place_shared_arrays(self);
    }
}

void run_block(Worker& self, uint3 index) {
    const Launch& launch = *self.launch;
    blockIdx = index;
    if (launch.log) begin_block_log(self);
    if (launch.shared_variables)
        poison_shared_arrays(self);
    else  // the extra poison detects a kernel that uses slightly more shared memory than its launch requested
        memset(self.shared - kSharedAlignment, kPoison,
               get_dynamic_offset(launch) + launch.dynamic_shared + 2 * kSharedAlignment);
    for (unsigned i = 0; i < self.threads; ++i) {
        self.fibers[i].stack_pointer = get_stack_top(self, i) - sizeof(void*);  // as after a call
        self.fibers[i].resume = reinterpret_cast<uintptr_t>(run_threads);
    }
    int warps = 0;
    for (int left = self.threads, full = launch.warp_size; left > 0; left -= full)
        self.warps[warps++].live = ~LaneMask{0} >> (64 - (left < full ? left : full));
    while (release_block(self, warps)) {
        run_to_barrier(self, warps);
        if (self.voting) count_votes(self);
        for (unsigned i = 0; miotriage_is_logging && i < self.threads; ++i)
            if (is_live(self, i)) log_block_barrier(self, i);
    }
    log_written_values(self);
    if (!launch.shared_variables) check_shared_memory(self);
}

}  // namespace host
