// Applies a kernel function, in the sense of kernel methods, to squared distances, in place, and sums the results by
// sample.
//
// The grid's y is the stack's row. Each such row has `rows` + `cols` sums in `margins`: one for each row of the
// tile, then one for each column.

// Replaces each squared distance s by (f(s) − (aᵢ + aⱼ))·gain, rounded to the narrow type, and sums the tile's rows.
// f is 1 − exp(−s·rate), but a negative rate is a flag that makes it √s. One warp per row of the tile.
//
// For each row of the stack, `terms` holds: the rate, the gain, the offsets aᵢ of the tile's rows, and the aⱼ of its
// columns.
KERNEL(kernelise, wide* stack, i64 pitch, i64 rows, i64 cols, int upper, const double* terms, double* margins) {
    i64 i = warp_index();
    if (i >= rows) return;
    terms += blockIdx.y * (2 + rows + cols);
    double rate = terms[0], sum = 0;
    wide gain = (wide)terms[1], row_offset = (wide)terms[2 + i];
    i64 origin = blockIdx.y * pitch + row_origin(i, cols, upper);
    for (i64 j = (upper ? i + 1 : 0) + lane_index(); j < cols; j += 32) {
        wide s = stack[origin + j];
        wide f_of_s = rate < 0 ? sqrt(s) : -expm1(-(wide)(s * rate));
        wide value = to_wide(to_narrow((f_of_s - (row_offset + (wide)terms[2 + rows + j])) * gain));
        stack[origin + j] = value;
        sum += value;
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) margins[blockIdx.y * (rows + cols) + i] = sum;
}

// Sums the tile's columns. One thread per column.
KERNEL(sum_columns, const wide* stack, i64 pitch, i64 rows, i64 cols, int upper, double* margins) {
    i64 j = thread_index();
    if (j >= cols) return;
    double sum = 0;
    for (i64 i = 0; i < (upper ? least(j, rows) : rows); i++) {
        sum += stack[blockIdx.y * pitch + row_origin(i, cols, upper) + j];
    }
    margins[blockIdx.y * (rows + cols) + rows + j] = sum;
}
