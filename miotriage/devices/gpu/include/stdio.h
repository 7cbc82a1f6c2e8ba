// The device-side declarations are built into the compiler.
#pragma once
#include <stddef.h>
