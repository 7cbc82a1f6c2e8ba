// The functions that the Sanitizer API calls before each global access. The tables are those of ptx/records.py.
using Word = unsigned long long;

struct Row {
    Word start, readable_end, writable_end, unused;
};

struct Record {
    uint4 position;
    Word furthest, program_counter;
};

enum Outcome { kBefore, kAfter, kInside, kOutcomes = OUTCOMES };

struct State {
    unsigned has_run, has_record;
    Word padding;
    Row rows[ROWS];
    Word arena, unused;
    Record records[2][ROWS][kOutcomes];  // of reads, then of writes
};

// An access that starts in its tensor needs only `required_size` bytes there.
__device__ __forceinline__ int check_access(State& state, Word program_counter, Word first, unsigned size,
                                            unsigned required_size, bool writes) {
    if (!state.has_run) state.has_run = 1;
    const unsigned slot = min((first - state.arena) >> SLOT_BITS, Word(ROWS - 1));
    const Row& row = state.rows[slot];
    if (first >= row.start && first + required_size <= (writes ? row.writable_end : row.readable_end)) return 0;

    const Outcome outcome = first < row.start ? kBefore : first + size > row.readable_end ? kAfter : kInside;
    const Word distance = outcome == kBefore ? row.start - first : outcome == kAfter ? first + size - row.readable_end : 1;
    Record& record = state.records[writes][slot][outcome];
    if (distance > *static_cast<volatile Word*>(&record.furthest) && distance > atomicMax(&record.furthest, distance)) {
        record.position = {blockIdx.x, blockIdx.y | blockIdx.z << 16, threadIdx.x | threadIdx.y << 16, threadIdx.z};
        record.program_counter = program_counter;
        state.has_record = 1;
    }
    return 0;
}

#define PATCH extern "C" __device__ __noinline__ __attribute__((used)) int

PATCH miotriage_check_access(State* state, Word program_counter, Word address, unsigned size, unsigned flags, void*) {
    constexpr unsigned kWrite = 2, kPrefetch = 8;
    return !state || flags & kPrefetch ? 0 : check_access(*state, program_counter, address, size, size, flags & kWrite);
}

// The API gives the size of cp.async's destination, and its source may be shorter. A source of 0 bytes is null.
PATCH miotriage_check_copy(State* state, Word program_counter, Word source, unsigned, unsigned size) {
    return state && source ? check_access(*state, program_counter, source, size, 1, false) : 0;
}
