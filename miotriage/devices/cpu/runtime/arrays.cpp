// The shared and local arrays of a traced kernel. Each is far from all others, so that an address identifies the array
// that it was derived from. A worker's bounds table caches, for each region, the array that was accessed last.
#include <string.h>

#include "runtime.h"

#pragma GCC visibility push(default)
extern "C" {
HOST_THREAD_LOCAL const intptr_t* miotriage_shared_offsets;  // from the thread pointer: see assembly.py
}
#pragma GCC visibility pop

namespace host {
namespace {

constexpr size_t kRegionStagger = 4 << 20;  // makes the arrays' addresses differ in their low 32 bits too
constexpr size_t kSharedArrayPadding = 1 << 20;
constexpr size_t kLocalArrayPadding = 32 << 10;
constexpr size_t kLocalAlignment = 64;
constexpr size_t kRedirectBytes = 512 << 10;  // twice the largest element
constexpr size_t kRedZoneBytes = 128;

size_t align_up(size_t value, size_t alignment) { return (value + alignment - 1) / alignment * alignment; }

// Null if the worker has no room for it.
Array* add_array(Worker& self, const char* name, size_t nbytes, Space space) {
    if (self.array_count == kMaxArrays) return nullptr;
    const unsigned index = self.array_count, region = index % kArrayRegions;
    const bool is_local = space == Space::kLocal;
    const size_t padding = is_local ? kLocalArrayPadding : kSharedArrayPadding;
    // An odd multiple of the alignment spreads the threads' copies over the cache's sets.
    const size_t stride = is_local ? align_up(nbytes + 2 * padding, 2 * kLocalAlignment) + kLocalAlignment : 0;
    const uintptr_t span = get_span(self, region);
    const uintptr_t first_free = index < kArrayRegions ? span + region * (kRegionStagger + kSharedAlignment)
                                                       : self.arrays[index - kArrayRegions].end;
    const uintptr_t start = align_up(first_free + padding, kSharedAlignment);
    const uintptr_t end = start + stride * (self.threads - 1) + nbytes + padding;
    if (!map_span(self, region, end - span)) return nullptr;
    memset(self.array_in_use[index], 0, self.threads);
    self.arrays[self.array_count++] = {name, start, nbytes, stride, padding, end, 0, space};
    return &self.arrays[index];
}

// The result is 0 if the offset is inside the array.
size_t get_distance(intptr_t offset, size_t nbytes) {
    return offset < 0 ? -offset : size_t(offset) >= nbytes ? offset - nbytes + 1 : 0;
}

// A GPU's shared and local addresses have 32 bits, so there an unsigned index of -1 is just before the array.
intptr_t wrap_offset(intptr_t offset, size_t nbytes) {
    const size_t distance = get_distance(int32_t(offset), nbytes);
    return distance && distance < kRegionStagger / 2 ? int32_t(offset) : offset;
}

ArrayAccess locate_redirect(const Worker& self, uintptr_t address) {
    const uintptr_t position = address - get_span(self, kRedirectRegion);
    if (position >= self.mapped_bytes[kRedirectRegion]) return {.space = Space::kLocal};
    const Redirect& redirect = self.redirects[position / kRedirectBytes];
    return {redirect.space, redirect.name, intptr_t(address - redirect.array_start), redirect.nbytes, true};
}

// Only the part of the thread's own stack that is in use is valid. Its variables are not told apart.
ArrayAccess locate_in_stack(const Worker& self, uintptr_t address) {
    const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    const uintptr_t top = get_stack_top(self, (frame - reinterpret_cast<uintptr_t>(self.stacks)) / kStackBytes);
    return {Space::kLocal, nullptr, intptr_t(address - frame + kRedZoneBytes), top - frame + kRedZoneBytes};
}

}  // namespace

void place_shared_arrays(Worker& self) {
    const Launch& launch = *self.launch;
    self.array_count = 0;
    for (unsigned i = 0; i < launch.shared_variable_count; ++i) {
        const SharedVariable& variable = launch.shared_variables[i];
        const size_t nbytes = variable.nbytes < 0 ? launch.dynamic_shared : variable.nbytes;
        Array* array = add_array(self, variable.symbol, nbytes, Space::kShared);
        if (!array) fail_launch(Failure::kCrash, "the kernel has too many __shared__ variables to be traced", 0);
        array->logged_address = variable.logged_address;
        self.shared_offsets[i] = array->start - reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
    }
    miotriage_shared_offsets = self.shared_offsets;
}

void poison_shared_arrays(Worker& self) {
    for (unsigned i = 0; i < self.launch->shared_variable_count; ++i)
        memset(reinterpret_cast<char*>(self.arrays[i].start), kPoison, self.arrays[i].nbytes);
}

ArrayAccess locate_array_access(const Worker& self, uintptr_t address, unsigned thread) {
    const size_t region = get_private_region(address);
    bool may_wrap = true;
    for (size_t i = region; region < kArrayRegions && i < self.array_count; i += kArrayRegions) {
        const Array& array = self.arrays[i];
        const intptr_t offset = address - array.start - thread * array.stride;
        if (size_t(offset) < array.nbytes) return {array.space, array.name, offset, array.nbytes, false, &array};
        may_wrap &= offset != int32_t(offset);
    }
    if (region == kRedirectRegion) return locate_redirect(self, address);
    if (is_in_stacks(self, address)) return locate_in_stack(self, address);
    ArrayAccess nearest = {.space = region == kStackRegion ? Space::kLocal : Space::kShared};
    size_t min_distance = SIZE_MAX;
    for (const Array* array = self.arrays; array < self.arrays + self.array_count; ++array) {
        const intptr_t offset = address - array->start - thread * array->stride;
        const intptr_t wrapped = may_wrap ? wrap_offset(offset, array->nbytes) : offset;
        const size_t distance = get_distance(wrapped, array->nbytes);
        if (distance >= min_distance || distance >> (kSlotBits - 1)) continue;
        min_distance = distance;
        const bool is_harmless = wrapped == offset && distance < array->padding / 2;
        nearest = {array->space, array->name, wrapped, array->nbytes, is_harmless};
    }
    return nearest;
}

}  // namespace host

using namespace host;

EXPORT AcquiredArray miotriage_acquire_local(const char* name, size_t nbytes) {
    Worker& self = *worker;
    const unsigned thread = get_current_thread(self);
    unsigned index = self.launch->shared_variable_count;
    for (; index < self.array_count; ++index) {
        const Array& array = self.arrays[index];
        if (array.name == name && array.nbytes == nbytes && !self.array_in_use[index][thread]) break;
    }
    if (index == self.array_count && !add_array(self, name, nbytes, Space::kLocal)) return {};
    self.array_in_use[index][thread] = true;
    const uintptr_t start = self.arrays[index].start + thread * self.arrays[index].stride;
    cache_bounds(self, get_region(start), {start, {start + nbytes, start + nbytes}});
    return {reinterpret_cast<void*>(start), &self.array_in_use[index][thread]};
}

EXPORT void* miotriage_redirect(const char* name, double array_address, size_t nbytes, intptr_t offset) {
    Worker& self = *worker;
    const auto start = uintptr_t(array_address);
    const bool is_argument = start - reinterpret_cast<uintptr_t>(miotriage_arguments) < kMaxArgumentBytes;
    Space space = Space::kLocal;
    if (get_private_region(start) < kPrivateRegions)
        space = locate_array_access(self, start, get_current_thread(self)).space;
    else if (!is_argument)
        return reinterpret_cast<void*>(start + offset);
    const unsigned index = self.redirect_count++ % kRedirects;
    if (!map_span(self, kRedirectRegion, (index + 1) * kRedirectBytes))
        fail_launch(Failure::kCrash, "no memory to trace an out-of-range subscript", GET_CALL_SITE());
    const uintptr_t middle = get_span(self, kRedirectRegion) + index * kRedirectBytes + kRedirectBytes / 2;
    const uintptr_t element = middle + (start + offset) % kLocalAlignment;
    self.redirects[index] = {name, element - wrap_offset(offset, nbytes), nbytes, space};
    return reinterpret_cast<void*>(element);
}
