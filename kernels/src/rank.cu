// Ranks: a stable radix sort of each row's keys with their places, a byte at a time. A key's place is its index in the
// unsorted row, and its rank is scattered back there in the end.
//
// The grid's y is the stack's row. A row is cut into segments, one for each block of threads. A *digit* is the byte of
// a key from bit `shift`. The pass for one digit runs `sort_count`, `sort_scan` and `sort_scatter`, whose `counts` are
// rows × segments × DIGITS.

// The bits of a wide value.
#if BITS == 64
typedef u64 Key;
#else
typedef u32 Key;
#endif

#define DIGITS 256
// A segment's keys and places must fit in shared memory.
#define SEGMENT (16384 / (int)sizeof(Key))
#define KEYS_PER_LANE (SEGMENT / BLOCK)

// Values that are not negative are ordered as their bits are. Dropping the sign makes −0 equal to 0.
__device__ inline Key unsigned_key(Key bits) { return bits & (~(Key)0 >> 1); }
__device__ inline u32 digit_of(Key bits, int shift) { return (u32)(unsigned_key(bits) >> shift) % DIGITS; }

// The sum of `value` over this lane and those before it.
__device__ inline u32 warp_prefix(u32 value) {
    for (int step = 1; step < 32; step *= 2) {
        u32 before = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_index() >= step) value += before;
    }
    return value;
}

// Counts each segment's digits. One block per segment, with as many threads as there are digits.
KERNEL(sort_count, const Key* keys, i64 pitch, i64 len, int shift, u32* counts) {
    __shared__ u32 histogram[DIGITS];
    histogram[threadIdx.x] = 0;
    __syncthreads();
    i64 start = (i64)blockIdx.x * SEGMENT;
    int segment_len = (int)least(SEGMENT, len - start);
    keys += blockIdx.y * pitch + start;
    Key lane_keys[KEYS_PER_LANE];
#pragma unroll
    for (int k = 0; k < KEYS_PER_LANE; k++) {
        int at = BLOCK * k + threadIdx.x;
        lane_keys[k] = at < segment_len ? keys[at] : 0;
    }
#pragma unroll
    for (int k = 0; k < KEYS_PER_LANE; k++) {
        if (BLOCK * k + (int)threadIdx.x < segment_len) atomicAdd(&histogram[digit_of(lane_keys[k], shift)], 1u);
    }
    __syncthreads();
    counts[((i64)blockIdx.y * gridDim.x + blockIdx.x) * DIGITS + threadIdx.x] = histogram[threadIdx.x];
}

// Replaces each count by the sum of those in earlier segments, and writes each digit's total.
// One block per 8 digits, whose counts in a segment fill one 32-byte sector of memory. Each thread takes one digit in a
// *run* of consecutive segments.
KERNEL(sort_scan, u32* counts, i64 segments, u32* totals) {
    constexpr int BLOCK_DIGITS = 8, RUNS = BLOCK / BLOCK_DIGITS;
    __shared__ u32 run_totals[RUNS][BLOCK_DIGITS];
    int digit_in_block = threadIdx.x % BLOCK_DIGITS, run = threadIdx.x / BLOCK_DIGITS;
    int digit = blockIdx.x * BLOCK_DIGITS + digit_in_block;
    counts += blockIdx.y * segments * DIGITS + digit;
    i64 first = segments * run / RUNS, end = segments * (run + 1) / RUNS;
    u32 in_run = 0;
#pragma unroll 8
    for (i64 segment = first; segment < end; segment++) in_run += counts[segment * DIGITS];
    run_totals[run][digit_in_block] = in_run;
    __syncthreads();
    u32 before = 0;
    for (int earlier = 0; earlier < run; earlier++) before += run_totals[earlier][digit_in_block];
#pragma unroll 8
    for (i64 segment = first; segment < end; segment++) {
        u32 count = counts[segment * DIGITS];
        counts[segment * DIGITS] = before;
        before += count;
    }
    if (run == RUNS - 1) totals[blockIdx.y * DIGITS + digit] = before;
}

// The sum of `value` over the threads before this one. A whole block calls this.
__device__ inline u32 block_exclusive_scan(u32 value) {
    __shared__ u32 warp_totals[WARPS];
    u32 inclusive_sum = warp_prefix(value);
    if (lane_index() == 31) warp_totals[warp_in_block()] = inclusive_sum;
    __syncthreads();
    for (int warp = 0; warp < warp_in_block(); warp++) inclusive_sum += warp_totals[warp];
    __syncthreads();
    return inclusive_sum - value;
}

// A mask of the lanes that have this lane's digit. A whole warp calls this.
__device__ inline u32 lanes_with(u32 digit) {
    u32 lanes = ALL_LANES;
#pragma unroll
    for (u32 bit = 1; bit < DIGITS; bit *= 2) {
        u32 with_bit = __ballot_sync(ALL_LANES, digit & bit);
        lanes &= digit & bit ? with_bit : ~with_bit;
    }
    return lanes;
}

// How many keys with this lane's digit the warp has met before this lane's key. `seen` counts each digit so far. A
// whole warp calls this.
__device__ inline u32 count_ahead(u32* seen, u32 digit) {
    u32 peers = lanes_with(digit);
    u32 peers_ahead = __popc(peers & ((1u << lane_index()) - 1));
    u32 earlier = seen[digit];
    __syncwarp();
    if (peers_ahead == 0) seen[digit] = earlier + __popc(peers);
    __syncwarp();
    return earlier + peers_ahead;
}

// Scatters the keys by one digit. Each takes along its place from `places`. That is null in the first pass, when a
// key's place is still its index. One block per segment, with as many threads as there are digits.
//
// The block first sorts its segment into shared memory, called the stage. Keys with one digit then leave together, in
// coalesced stores.
KERNEL(sort_scatter, const Key* keys, i64 pitch, i64 len, int shift, const u32* counts, const u32* totals,
       Key* sorted, const u32* places, u32* sorted_places) {
    // For each warp and digit: first how many such keys there are, and later where they start in the stage.
    __shared__ u32 by_warp[WARPS][DIGITS];
    // Added to the index of a staged key with that digit, it gives the key's index in the sorted row.
    __shared__ u32 stage_to_row[DIGITS];
    __shared__ Key staged_keys[SEGMENT];
    __shared__ u32 staged_places[SEGMENT];
    i64 row = blockIdx.y;
    i64 start = (i64)blockIdx.x * SEGMENT;
    int segment_len = (int)least(SEGMENT, len - start);

    u32 count_in_earlier_segments = counts[(row * gridDim.x + blockIdx.x) * DIGITS + threadIdx.x];
    u32 digit_total = totals[row * DIGITS + threadIdx.x];

    // Each warp takes an eighth of the segment, 32 keys at a time, and counts their digits in `by_warp`. A short
    // segment is padded with the greatest key, which sorts last and is never stored.
    int warp_start = warp_in_block() * 32 * KEYS_PER_LANE;
    int lane_start = warp_start + lane_index();
    u32* warp_counts = by_warp[warp_in_block()];
    for (int digit = lane_index(); digit < DIGITS; digit += 32) warp_counts[digit] = 0;
    __syncwarp();
    keys += row * pitch + start;
    Key lane_keys[KEYS_PER_LANE];
    u32 rank_in_warp[KEYS_PER_LANE] = {};
#pragma unroll
    for (int k = 0; k < KEYS_PER_LANE; k++) {
        int at = lane_start + 32 * k;
        lane_keys[k] = unsigned_key(at < segment_len ? keys[at] : ~(Key)0);
    }
    if (warp_start < segment_len) {
#pragma unroll
        for (int k = 0; k < KEYS_PER_LANE; k++) rank_in_warp[k] = count_ahead(warp_counts, digit_of(lane_keys[k], shift));
    }
    u32 lane_places[KEYS_PER_LANE];
#pragma unroll
    for (int k = 0; k < KEYS_PER_LANE; k++) {
        int at = lane_start + 32 * k;
        lane_places[k] = places && at < segment_len ? places[row * len + start + at] : (u32)start + at;
    }
    __syncthreads();

    // Each thread takes one digit, and turns the warps' counts into where their keys start in the stage.
    int digit = threadIdx.x;
    u32 count_in_segment = 0;
    for (int warp = 0; warp < WARPS; warp++) count_in_segment += by_warp[warp][digit];
    u32 start_in_stage = block_exclusive_scan(count_in_segment);
    u32 start_in_row = block_exclusive_scan(digit_total) + count_in_earlier_segments;
    stage_to_row[digit] = start_in_row - start_in_stage;
    for (int warp = 0; warp < WARPS; warp++) {
        u32 count = by_warp[warp][digit];
        by_warp[warp][digit] = start_in_stage;
        start_in_stage += count;
    }
    __syncthreads();

#pragma unroll
    for (int k = 0; k < KEYS_PER_LANE; k++) {
        if (lane_start + 32 * k >= segment_len) continue;
        u32 at = warp_counts[digit_of(lane_keys[k], shift)] + rank_in_warp[k];
        staged_keys[at] = lane_keys[k];
        staged_places[at] = lane_places[k];
    }
    __syncthreads();

    sorted += row * len;
    sorted_places += row * len;
#pragma unroll 4
    for (int at = threadIdx.x; at < segment_len; at += BLOCK) {
        Key key = staged_keys[at];
        u32 to = stage_to_row[digit_of(key, shift)] + at;
        sorted[to] = key;
        sorted_places[to] = staged_places[at];
    }
}

// The first index in [low, high) whose key is at least `key`, or `high`.
__device__ inline i64 first_at_least(const Key* sorted, i64 low, i64 high, Key key) {
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (sorted[middle] < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// The sorted values that equal `sorted[at]`.
struct Ties {
    i64 first, count;
};

// Most runs of ties are short, so this gallops: it doubles a step in each direction until that leaves the run. The
// run's ends then lie between half of each step and all of it, where a binary search finds them.
__device__ inline Ties ties_around(const Key* sorted, i64 len, i64 at) {
    Key key = sorted[at];
    i64 back = 1, ahead = 1;
    while (back <= at && sorted[at - back] == key) back *= 2;
    while (at + ahead < len && sorted[at + ahead] == key) ahead *= 2;
    i64 first = first_at_least(sorted, back <= at ? at - back + 1 : 0, at - back / 2, key);
    return {first, first_at_least(sorted, at + ahead / 2 + 1, least(at + ahead, len), key + 1) - first};
}

#define RANKS_PER_THREAD 4

// Replaces each value by its centred rank: its rank among `total` values, averaged over ties and mapped into (−1, 1).
// The row may hold only some of those values, and `below` of the others are less than all of the row's.
// `spreads` gets three numbers for each row: its least value, its greatest value and its number of zeros.
//
// The stores are scattered, and are quick only while what they write to stays in the L2 cache. So a row is written
// `window` consecutive places at a time: all threads of one y skip the values whose places lie outside their window.
// One thread per four sorted values (x), for each window (y) of each row (z).
KERNEL(rank_values, wide* stack, i64 pitch, i64 len, const Key* sorted, const u32* places, i64 below, i64 total,
       double* spreads, i64 window) {
    i64 row = blockIdx.z;
    sorted += row * len;
    places += row * len;
    i64 first = (i64)blockIdx.x * BLOCK * RANKS_PER_THREAD + threadIdx.x;
    i64 window_start = blockIdx.y * window;
    u32 own_places[RANKS_PER_THREAD];
#pragma unroll
    for (int k = 0; k < RANKS_PER_THREAD; k++) own_places[k] = __ldcs(places + least(first + k * BLOCK, len - 1));
    double rank_step = 1.0 / (double)total;
#pragma unroll
    for (int k = 0; k < RANKS_PER_THREAD; k++) {
        i64 at = first + k * BLOCK;
        if (at >= len || own_places[k] < window_start || own_places[k] >= window_start + window) continue;
        Ties ties = ties_around(sorted, len, at);
        stack[row * pitch + own_places[k]] =
            (wide)((double)(2 * (below + ties.first) + ties.count - total) * rank_step);
    }
    if (first == 0 && blockIdx.y == 0) {
        spreads[3 * row] = ((const wide*)sorted)[0];
        spreads[3 * row + 1] = ((const wide*)sorted)[len - 1];
        // Only a zero has a key below 1.
        spreads[3 * row + 2] = (double)first_at_least(sorted, 0, len, 1);
    }
}
