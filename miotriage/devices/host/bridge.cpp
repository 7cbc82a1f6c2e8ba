// Runs a host function so that nothing it does ends the process, and forwards its requests to Python.
#include <cxxabi.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <exception>
#include <mutex>
#include <set>
#include <typeinfo>

#include "miotriage_bridge.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace miotriage_host {
namespace {

enum Operation { LAUNCH, ALLOCATE, FREE, CHECK_READ, CHECK_WRITE, UNTRACED };  // as in library.py
constexpr long RAISED = -1;                                                    // the callback's result after an exception
using Callback = long (*)(int operation, const void* address, size_t nbytes, const char* text);

struct Call {
    Callback callback;
    pthread_t thread;
    jmp_buf exit_point;
    int failure;
    char* message;
    size_t message_size;
};
Call current;  // its callback is null between calls

// A static destructor frees them when Python cannot be called, so the set itself is never destroyed.
std::mutex allocations_mutex;
std::set<void*>& get_allocations() {
    static auto* allocations = new std::set<void*>;
    return *allocations;
}

// Not an exception, which noexcept functions and catch-all handlers would intercept.
void leave_call() {
    if (current.callback && pthread_equal(current.thread, pthread_self())) longjmp(current.exit_point, 1);
}

long request(Operation operation, const void* address, size_t nbytes = 0, const char* text = nullptr) {
    const long result = current.callback ? current.callback(operation, address, nbytes, text) : 0;
    if (result != RAISED) return result;
    leave_call();
    return operation != ALLOCATE;  // another thread continues, and the exception is raised when the call returns
}

void describe_exception() {
    const std::type_info* type = abi::__cxa_current_exception_type();
    char* name = type ? abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr) : nullptr;
    auto format = [&](const char* text) {
        snprintf(current.message, current.message_size, "threw %s%s%s", name ? name : "an exception", *text ? ": " : "", text);
    };
    try {
        throw;
    } catch (const std::exception& error) {
        format(error.what());
    } catch (const char* text) {
        format(text);
    } catch (...) {
        format("");
    }
    free(name);
    current.failure = int(Failure::CRASH);
}

}  // namespace

bool launch_kernel(const LaunchRequest& launch) { return request(LAUNCH, &launch); }
void report_untraced(const char* reason) { request(UNTRACED, nullptr, 0, reason); }

void* allocate_memory(size_t nbytes) {
    void* address = reinterpret_cast<void*>(request(ALLOCATE, nullptr, nbytes));
    std::lock_guard lock(allocations_mutex);
    if (address) get_allocations().insert(address);
    return address;
}

bool free_memory(void* address) {
    const bool was_freed = request(FREE, address);
    std::lock_guard lock(allocations_mutex);
    return get_allocations().erase(address) || was_freed;
}

void check_range(const char* function, const void* address, size_t nbytes, bool writes) {
    if (nbytes) request(writes ? CHECK_WRITE : CHECK_READ, address, nbytes, function);
}

void fail(Failure failure, const char* format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    if (current.callback) {
        current.failure = int(failure);
        snprintf(current.message, current.message_size, "%s", message);
        leave_call();
    }
    fprintf(stderr, "host code %s\n", message);
    _exit(EXIT_FAILURE);
}

// Returns 0 or a Failure, which `message` describes.
EXPORT int miotriage_call(void (*thunk)(void*, char*, void*), void* function, char* arguments, void* result,
                          Callback callback, char* message, size_t message_size) {
    current = {callback, pthread_self(), {}, 0, message, message_size};
    if (!setjmp(current.exit_point)) {
        try {
            thunk(function, arguments, result);
        } catch (...) {
            describe_exception();
        }
    }
    current.callback = nullptr;
    fflush(stdout);
    return current.failure;
}

// An error check that exits would otherwise hide the GPU fault that it detected.
EXPORT void __wrap_exit(int status) { fail(Failure::CRASH, "called exit(%d)", status); }
EXPORT void __wrap_abort() { fail(Failure::CRASH, "called abort()"); }
EXPORT void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char*) {
    fail(Failure::CRASH, "failed assert(%s) at %s:%u", condition, file, line);
}

// The body of each function that no source defines.
extern "C" void miotriage_report_undefined(const char* symbol) {
    const char* name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    fail(Failure::UNDEFINED, "calls %s, which is not defined: add its source file, or its library with -l", name ? name : symbol);
}

}  // namespace miotriage_host
