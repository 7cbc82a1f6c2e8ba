// The device-side declarations are built into hipRTC.
#pragma once
#include <hip/coordinates.h>
