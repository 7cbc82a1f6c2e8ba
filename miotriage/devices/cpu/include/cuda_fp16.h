#pragma once
#include <hide_user_macros.h>
#include <host/narrow.h>

HOST_NARROW_TYPE(half, __half, __half2, half, host::HalfFormat)

#include <show_user_macros.h>
