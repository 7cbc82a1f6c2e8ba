// For a file with host code: the real C library, which nvcc and hipcc include too. It replaces minimal/.
#pragma once
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <typeinfo>

// Some versions of the C library declare functions with these names, and do not export them.
#define __cosf miotriage_cosf
#define __exp10f miotriage_exp10f
#define __expf miotriage_expf
#define __log10f miotriage_log10f
#define __log2f miotriage_log2f
#define __logf miotriage_logf
#define __powf miotriage_powf
#define __sincosf miotriage_sincosf
#define __sinf miotriage_sinf
#define __tanf miotriage_tanf
#define __tanhf miotriage_tanhf
#define cospi miotriage_cospi
#define cospif miotriage_cospif
#define rsqrt miotriage_rsqrt
#define rsqrtf miotriage_rsqrtf
#define sinpi miotriage_sinpi
#define sinpif miotriage_sinpif
