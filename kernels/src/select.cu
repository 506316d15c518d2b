// Finds values by their order without a sort: a median's digits, and nearest neighbours.

#define DIGIT_BITS 16
#define COUNTED_KEYS 65536
#define WINDOW 2048

// Counts the digits at bit `shift` of the keys whose bits above that digit are `leading`. Distances crowd into
// few leading digits, so a block counts the WINDOW digits around that of its first key in shared memory.
// One block per COUNTED_KEYS keys.
KERNEL(count_digits, const Key* keys, i64 len, u64 leading, int shift, u64* counts) {
    __shared__ u32 window[WINDOW];
    for (int place = threadIdx.x; place < WINDOW; place += BLOCK) window[place] = 0;
    __syncthreads();
    i64 start = (i64)blockIdx.x * COUNTED_KEYS, end = least(start + COUNTED_KEYS, len);
    int first = (int)((unsigned_key(keys[start]) >> shift) % (1 << DIGIT_BITS)) - WINDOW / 2;
    for (i64 at = start + threadIdx.x; at < end; at += BLOCK) {
        u64 bits = (u64)unsigned_key(keys[at]) >> shift;
        if (bits >> DIGIT_BITS != leading) continue;
        int digit = (int)(bits % (1 << DIGIT_BITS));
        if (digit >= first && digit < first + WINDOW) {
            atomicAdd(&window[digit - first], 1u);
        } else {
            atomicAdd(&counts[digit], (u64)1);
        }
    }
    __syncthreads();
    for (int place = threadIdx.x; place < WINDOW; place += BLOCK) {
        if (window[place]) atomicAdd(&counts[first + place], (u64)window[place]);
    }
}

// A distance, its line among those of the launch, and its place along that line. A line is a row or a column of the tile.
struct Near {
    double distance;
    u32 line, place;
};

__device__ inline bool nearer(Near a, Near b) {
    return a.distance < b.distance || (a.distance == b.distance && a.place < b.place);
}

// The next two kernels append to `found`, in any order, each line's `count` nearest that are no farther than its `reach`, and
// count them in `total`. The grid's y is the stack's row, whose lines are the tile's rows and then its columns. Each
// round takes the least distance that follows the last round's.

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
