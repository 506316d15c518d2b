// Sums over a stacked tile in which pair (i, j) has the weight wᵢwⱼ of a resample.

// A *term* is the entrywise product of two tiles in the stack. `terms` holds two indices for each: where the two tiles
// start. If the second is −1, the term is the first tile alone.
//
// Writes the `rows` × `cols` entries of each term (y), from row `top` and column `side`, to a dense matrix of
// `height` × `width`. The padding, and whatever an upper tile leaves out, become 0. One warp per row (x).
KERNEL(expand, const void* stack, int rounded, const i64* terms, i64 tile_cols, int upper, i64 top, i64 side,
       i64 rows, i64 cols, i64 height, i64 width, wide* dense) {
    i64 i = warp_index();
    if (i >= height) return;
    i64 first_tile = terms[2 * blockIdx.y], second_tile = terms[2 * blockIdx.y + 1];
    i64 origin = row_origin(top + i, tile_cols, upper) + side, first_col = upper ? top + i + 1 - side : 0;
    for (i64 j = lane_index(); j < width; j += 32) {
        wide value = 0;
        if (i < rows && j >= first_col && j < cols) {
            value = load_stacked(stack, rounded, first_tile + origin + j);
            if (second_tile >= 0) value *= load_stacked(stack, rounded, second_tile + origin + j);
        }
        dense[(blockIdx.y * height + i) * width + j] = value;
    }
}

// Adds Σᵢ wᵢ · margins[resample][term][i] to sums[resample][term], whose rows are `pitch` apart. A *margin* is the
// weighted sum Σⱼ wⱼ · term(i, j) of one row, from a GEMM.
// One warp per resample (x) of each term (y).
KERNEL(weigh_margins, const wide* margins, const wide* weights, i64 resamples, i64 height, i64 pitch,
       double* sums) {
    i64 resample = warp_index(), term = blockIdx.y;
    if (resample >= resamples) return;
    const wide* margin = margins + (resample * gridDim.y + term) * height;
    double sum = 0;
    for (i64 i = lane_index(); i < height; i += 32) sum += (double)weights[resample * height + i] * margin[i];
    sum = warp_sum(sum);
    if (lane_index() == 0) sums[resample * pitch + term] += sum;
}

// Maps a centred rank from [−1, 1] to the nearest of the bins 0 to `bins`, of which there are `bins` + 1. The clamp
// keeps any other value from indexing outside a table.
__device__ inline i64 rank_bin(double rank, i64 bins) {
    return (i64)fmin(fmax((rank + 1) * (0.5 * (double)bins) + 0.5, 0.0), (double)bins);
}

// Adds wᵢwⱼ to the bin of each pair's rank. `by_row` and `by_col` hold the weights of the tile's rows and columns.
// Those are whole numbers, and are added as integers, so the order of the atomics does not matter.
// One warp per row of the tile (x) in each row of the stack (y).
KERNEL(tally, const void* stack, int rounded, i64 pitch, i64 rows, i64 cols, int upper, const float* by_row,
       const float* by_col, i64 bins, u64* counts) {
    i64 i = warp_index();
    if (i >= rows || by_row[i] == 0) return;
    i64 origin = blockIdx.y * pitch + row_origin(i, cols, upper);
    for (i64 j = (upper ? i + 1 : 0) + lane_index(); j < cols; j += 32) {
        u64 weight = (u64)by_row[i] * (u64)by_col[j];
        i64 bin = rank_bin(load_stacked(stack, rounded, origin + j), bins);
        if (weight) atomicAdd(&counts[blockIdx.y * (bins + 1) + bin], weight);
    }
}

// Stores √(wᵢwⱼ) times the table's entry for the bin of each pair's rank. Threads map as in `tally`.
KERNEL(reweigh, const void* stack, int rounded, i64 pitch, i64 rows, i64 cols, int upper, const float* by_row,
       const float* by_col, i64 bins, const double* table, narrow* out, i64 out_pitch) {
    i64 i = warp_index();
    if (i >= rows) return;
    i64 origin = row_origin(i, cols, upper);
    for (i64 j = (upper ? i + 1 : 0) + lane_index(); j < cols; j += 32) {
        i64 bin = rank_bin(load_stacked(stack, rounded, blockIdx.y * pitch + origin + j), bins);
        double value = sqrt((double)by_row[i] * by_col[j]) * table[blockIdx.y * (bins + 1) + bin];
        out[blockIdx.y * out_pitch + origin + j] = to_narrow((wide)value);
    }
}
