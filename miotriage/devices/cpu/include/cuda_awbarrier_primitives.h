// mbarriers. A thread whose wait fails lets all others run before it continues.
#pragma once
#include <hide_user_macros.h>

typedef host::uint64_t __mbarrier_t;
typedef host::uint64_t __mbarrier_token_t;

namespace host {

struct Mbarrier {
    uint64_t expected : 21, pending : 21, phase : 22;
};

// The state is accessed without hooks, since the log has an event for the operation instead.
HOST_UNTRACED inline Mbarrier load_mbarrier(const __mbarrier_t* barrier) { return bit_cast<Mbarrier>(*barrier); }
HOST_UNTRACED inline void store_mbarrier(__mbarrier_t* barrier, Mbarrier state) {
    *barrier = bit_cast<uint64_t>(state);
}

HOST_INLINE void check_mbarrier(const __mbarrier_t* barrier) {
    require_alignment(barrier, sizeof *barrier);
    trace_access(barrier, sizeof *barrier, kWrite | kUnlogged);
}

HOST_INLINE __mbarrier_token_t arrive_at_mbarrier(__mbarrier_t* barrier, bool drop) {
    check_mbarrier(barrier);
    trace_synchronization(drop ? Synchronization::kArriveAndDrop : Synchronization::kArrive, barrier, 1);
    const Mbarrier before = load_mbarrier(barrier);
    Mbarrier after = before;
    after.expected -= drop;
    if (--after.pending == 0) after.pending = after.expected, ++after.phase;
    store_mbarrier(barrier, after);
    return bit_cast<__mbarrier_token_t>(before);
}

HOST_INLINE bool test_mbarrier(__mbarrier_t* barrier, bool parity, Synchronization operation) {
    check_mbarrier(barrier);
    if (load_mbarrier(barrier).phase % 2 == parity) wait_for_collective(miotriage_yield, 0);
    if (load_mbarrier(barrier).phase % 2 == parity) return false;
    trace_synchronization(operation, barrier, operation == Synchronization::kWaitParity && parity);
    return true;
}

}  // namespace host

HOST_INLINE unsigned __mbarrier_maximum_count() { return (1 << 20) - 1; }

HOST_INLINE void __mbarrier_init(__mbarrier_t* barrier, unsigned count) {
    host::check_mbarrier(barrier);
    host::trace_synchronization(host::Synchronization::kInit, barrier, count);
    host::store_mbarrier(barrier, {count, count, 0});
}

HOST_INLINE void __mbarrier_inval(__mbarrier_t* barrier) { host::check_mbarrier(barrier); }
HOST_INLINE __mbarrier_token_t __mbarrier_arrive(__mbarrier_t* barrier) {
    return host::arrive_at_mbarrier(barrier, false);
}
HOST_INLINE __mbarrier_token_t __mbarrier_arrive_and_drop(__mbarrier_t* barrier) {
    return host::arrive_at_mbarrier(barrier, true);
}

HOST_INLINE unsigned __mbarrier_token_pending_count(__mbarrier_token_t token) {
    return host::bit_cast<host::Mbarrier>(token).pending;
}

HOST_INLINE bool __mbarrier_test_wait(__mbarrier_t* barrier, __mbarrier_token_t token) {
    const bool parity = host::bit_cast<host::Mbarrier>(token).phase % 2;
    return host::test_mbarrier(barrier, parity, host::Synchronization::kWaitState);
}
HOST_INLINE bool __mbarrier_test_wait_parity(__mbarrier_t* barrier, bool parity) {
    return host::test_mbarrier(barrier, parity, host::Synchronization::kWaitParity);
}
HOST_INLINE bool __mbarrier_try_wait(__mbarrier_t* barrier, __mbarrier_token_t token, unsigned) {
    return __mbarrier_test_wait(barrier, token);
}
HOST_INLINE bool __mbarrier_try_wait_parity(__mbarrier_t* barrier, bool parity, unsigned) {
    return __mbarrier_test_wait_parity(barrier, parity);
}

#include <show_user_macros.h>
