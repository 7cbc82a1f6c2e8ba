// What device code may use of it is built into the compiler.
#pragma once
#include <stddef.h>
