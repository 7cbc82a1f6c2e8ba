#ifdef MIOTRIAGE_SOURCE_INDEX  // only host code runs
#include_next <assert.h>
#else
#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : miotriage_abort("assertion failed: " #__VA_ARGS__))
#endif
#endif
