// Finds values by their order without a sort: the median by radix select, and nearest neighbours.
//
// A `Key` is the bits of a wide value, as in rank.cu. A *digit* is DIGIT_BITS of them.

#define DIGIT_BITS 16
#define COUNTED_KEYS 65536
#define WINDOW 2048

// Counts the digits at bit `shift` of the keys whose bits above that digit are `leading`. Most distances have
// nearly the same top digit. So a block counts in shared memory for the WINDOW digits around its first key's, and in
// global memory for the others. One block per COUNTED_KEYS keys.
KERNEL(count_digits, const Key* keys, i64 len, u64 leading, int shift, u64* counts) {
    __shared__ u32 window[WINDOW];
    for (int bin = threadIdx.x; bin < WINDOW; bin += BLOCK) window[bin] = 0;
    __syncthreads();
    i64 start = (i64)blockIdx.x * COUNTED_KEYS, end = least(start + COUNTED_KEYS, len);
    int window_start = (int)((unsigned_key(keys[start]) >> shift) % (1 << DIGIT_BITS)) - WINDOW / 2;
    for (i64 at = start + threadIdx.x; at < end; at += BLOCK) {
        u64 bits = (u64)unsigned_key(keys[at]) >> shift;
        if (bits >> DIGIT_BITS != leading) continue;
        int digit = (int)(bits % (1 << DIGIT_BITS));
        if (digit >= window_start && digit < window_start + WINDOW) {
            atomicAdd(&window[digit - window_start], 1u);
        } else {
            atomicAdd(&counts[digit], (u64)1);
        }
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < WINDOW; bin += BLOCK) {
        if (window[bin]) atomicAdd(&counts[window_start + bin], (u64)window[bin]);
    }
}

// A candidate neighbour. A *line* is a row or a column of a tile, and so holds one sample's distances. `line` numbers
// it among all lines of the launch, and `place` is the neighbour's index along it.
struct Near {
    double distance;
    u32 line, place;
};

__device__ inline bool nearer(Near a, Near b) {
    return a.distance < b.distance || (a.distance == b.distance && a.place < b.place);
}

// The next two kernels find each line's `count` nearest neighbours, leaving out any that is farther than reach[line].
// They append those to `found`, in any order, and count them in `total`. The grid's y is the stack's row, whose lines
// are the tile's rows and then its columns.
//
// Each round scans the whole line for one neighbour, `best`: the nearest that comes after the previous round's, `last`.
// At first `last` has the distance −1, so that every entry comes after it.

__device__ inline bool is_within_reach(Near near, const double* reach) {
    return near.distance != infinity() && near.distance <= reach[near.line];
}

// One warp per row of the tile.
KERNEL(nearest_in_rows, const wide* stack, i64 pitch, i64 rows, i64 cols, int upper, i64 count, const double* reach,
       Near* found, u64* total) {
    i64 row = warp_index();
    if (row >= rows) return;
    u32 line = (u32)(blockIdx.y * (rows + cols) + row);
    i64 origin = blockIdx.y * pitch + row_origin(row, cols, upper);
    Near last = {-1, line, 0};
    for (i64 round = 0; round < count; round++) {
        Near best = {infinity(), line, 0};
        for (i64 col = (upper ? row + 1 : 0) + lane_index(); col < cols; col += 32) {
            Near next = {stack[origin + col], line, (u32)col};
            if (nearer(last, next) && nearer(next, best)) best = next;
        }
        for (int step = 16; step > 0; step /= 2) {
            Near other = best;
            other.distance = __shfl_xor_sync(ALL_LANES, best.distance, step);
            other.place = __shfl_xor_sync(ALL_LANES, best.place, step);
            if (nearer(other, best)) best = other;
        }
        if (!is_within_reach(best, reach)) return;
        if (lane_index() == 0) found[atomicAdd(total, (u64)1)] = best;
        last = best;
    }
}

// One block per 32 columns of the tile. Each lane keeps to one column, so that a warp reads along a row, and the
// warps take the rows in turn.
KERNEL(nearest_in_columns, const wide* stack, i64 pitch, i64 rows, i64 cols, int upper, i64 count, const double* reach,
       Near* found, u64* total) {
    __shared__ Near best_by_warp[WARPS][32];
    i64 col = (i64)blockIdx.x * 32 + lane_index();
    u32 line = (u32)(blockIdx.y * (rows + cols) + rows + col);
    // A lane with nothing to search gets 0 rows. It does not return, since it must still reach the barriers.
    i64 rows_to_search = col >= cols ? 0 : upper ? least(col, rows) : rows;
    Near last = {-1, line, 0};
    for (i64 round = 0; round < count; round++) {
        Near best = {infinity(), line, 0};
#pragma unroll 4
        for (i64 row = warp_in_block(); row < rows_to_search; row += WARPS) {
            Near next = {stack[blockIdx.y * pitch + row_origin(row, cols, upper) + col], line, (u32)row};
            if (nearer(last, next) && nearer(next, best)) best = next;
        }
        best_by_warp[warp_in_block()][lane_index()] = best;
        __syncthreads();
        for (int warp = 0; warp < WARPS; warp++) {
            if (nearer(best_by_warp[warp][lane_index()], best)) best = best_by_warp[warp][lane_index()];
        }
        __syncthreads();
        // All warps now have the same 32 results, so they leave together.
        bool is_found = is_within_reach(best, reach);
        if (!__ballot_sync(ALL_LANES, is_found)) return;
        if (!is_found) rows_to_search = 0;
        if (is_found && warp_in_block() == 0) found[atomicAdd(total, (u64)1)] = best;
        last = best;
    }
}
