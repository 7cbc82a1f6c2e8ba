// Converts a kernel's signals to an Outcome. For a fault in host code, prints the address and re-raises the signal.
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

#include "runtime.h"

namespace host {
namespace {

constexpr size_t kSignalStackBytes = 128 << 10;
constexpr int kWriteBit = 2;  // of the page fault's error code
constexpr int kStackWordsSearched = 32;

HOST_THREAD_LOCAL bool has_signal_stack;

void record_failure(Worker& self, Failure failure, const char* reason, uintptr_t site) {
    self.outcome = {
        .failure = failure, .backtrace = {site, self.collective_site}, .block = blockIdx, .thread = threadIdx.index};
    snprintf(self.outcome.reason, sizeof self.outcome.reason, "%s", reason);
}

// A fault inside memcpy or a helper has the kernel's line only in a return address near the top of the stack.
void add_callers(Worker& self, const uintptr_t* stack) {
    int length = 2;
    for (int i = 0; i < kStackWordsSearched && length < kBacktraceLength; ++i) {
        if (!is_in_stacks(self, reinterpret_cast<uintptr_t>(stack + i))) return;
        if (i && reinterpret_cast<uintptr_t>(stack + i) % kPage == 0) return;  // the next page may be a guard
        if (stack[i] > self.launch->code_start && stack[i] <= self.launch->code_end)
            self.outcome.backtrace[length++] = stack[i] - 1;
    }
}

// Null for a plain access to unmapped memory.
const char* get_crash_reason(const Worker& self, int signal, const siginfo_t& info) {
    const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
    if (signal == SIGFPE) return "integer division by zero, or its overflow";
    if (signal == SIGILL) return "illegal instruction";
    if (info.si_code == SI_KERNEL) return "misaligned address, or an invalid pointer";
    if (is_in_stacks(self, address)) return "stack overflow";
    if (is_near_shared(self, address)) return "access far outside shared memory";
    return nullptr;
}

void handle_signal(int signal, siginfo_t* info, void* context) {
    const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const bool write = registers[REG_ERR] & kWriteBit, is_user_signal = info->si_code <= 0;
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (worker && worker->launch && !is_user_signal) {
        Worker& self = *worker;
        const char* reason = get_crash_reason(self, signal, *info);
        record_failure(self, reason ? Failure::kCrash : Failure::kFault, reason ? reason : "", registers[REG_RIP]);
        self.outcome.address = address;
        self.outcome.write = write;
        if (!is_in_stacks(self, address)) add_callers(self, reinterpret_cast<uintptr_t*>(registers[REG_RSP]));
        siglongjmp(self.failure_jump, 1);
    }
    if (signal == SIGSEGV && !is_user_signal && info->si_code != SI_KERNEL) print_fault(address, write);
    ::signal(signal, SIG_DFL);
    raise(signal);
}

}  // namespace

// The parent process reads this line after this process has terminated or timed out.
void print_fault(uintptr_t address, bool write) {
    char line[96];
    const int length = snprintf(line, sizeof line, "Memory access fault by host on address 0x%lx Access: %s.\n",
                                address, write ? "write" : "read");
    (void)!::write(STDERR_FILENO, line, length);
}

// Called for every launch, since a library imported in between may have installed its own handlers.
void install_fault_handlers() {
    if (!has_signal_stack) {
        const stack_t stack = {.ss_sp = malloc(kSignalStackBytes), .ss_size = kSignalStackBytes};
        has_signal_stack = sigaltstack(&stack, nullptr) == 0;
    }
    struct sigaction action = {};
    action.sa_sigaction = handle_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int fault : kFaultSignals) sigaction(fault, &action, nullptr);
}

void fail_launch(Failure failure, const char* reason, uintptr_t site) {
    record_failure(*worker, failure, reason, site);
    siglongjmp(worker->failure_jump, 1);
}

void fail_divergence(const Fiber& waiting, const Fiber& absent) {
    threadIdx = waiting.position;
    const char* reason = "a warp-wide operation waits for lanes that are at another barrier";
    record_failure(*worker, Failure::kDivergence, reason, waiting.resume - 1);
    worker->outcome.other_site = absent.resume - 1;
    worker->outcome.other_thread = absent.position.index;
    siglongjmp(worker->failure_jump, 1);
}

}  // namespace host

EXPORT void miotriage_abort(const char* reason) { host::fail_launch(host::Failure::kCrash, reason, GET_CALL_SITE()); }
