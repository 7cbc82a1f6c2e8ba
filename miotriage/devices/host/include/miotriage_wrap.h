// For replacing functions of a vendor's runtime with the linker's --wrap. VENDOR is the prefix of their names.
#pragma once
#include "miotriage_bridge.h"

#define PASTE_EXPANDED(first, second, third) first##second##third
#define PASTE(first, second, third) PASTE_EXPANDED(first, second, third)
#define QUOTE_EXPANDED(text) #text
#define QUOTE(text) QUOTE_EXPANDED(text)

#define API(name) PASTE(, VENDOR, name)
#define NAME(name) QUOTE(API(name))
#define REAL(name) PASTE(__real_, VENDOR, name)
#define WRAP(name, ...)                        \
    extern "C" Status REAL(name)(__VA_ARGS__); \
    extern "C" Status PASTE(__wrap_, VENDOR, name)(__VA_ARGS__)

namespace miotriage_host {

using Status = int;
using Stream = void*;
constexpr Status SUCCESS = 0;

extern const char* unguarded_reason;  // set once the library has allocated memory that is not guarded

bool is_capturing(Stream stream);

// Returns a successful `status`. Any other is a crash, whether or not the host code would have checked it.
Status check_launch(Status status, const char* name, const LaunchRequest& launch);

}  // namespace miotriage_host
