// Kernels that copy values out of stacks and layers. They convert to a wider type, and compute nothing.

// The values that one warp copies: `COPY_SPAN` on the host.
#define COPY_SPAN 512

// Copies `len` values of a stack, as wide values, into rows of `cols` that are `pitch` apart.
// One warp per COPY_SPAN values of a row.
KERNEL(copy_out, const void* stack, int rounded, i64 len, i64 cols, i64 pitch, wide* __restrict__ out) {
    i64 spans = (cols + COPY_SPAN - 1) / COPY_SPAN;
    i64 row = warp_index() / spans, first = warp_index() % spans * COPY_SPAN;
    if (row * cols >= len) return;
    i64 end = least(first + COPY_SPAN, cols);
#pragma unroll 8
    for (i64 col = first + lane_index(); col < end; col += 32) {
        out[row * pitch + col] = load_stacked(stack, rounded, row * cols + col);
    }
}

// Copies the rows `picks` of each layer, as f64. One thread per value (x) of each layer (y).
KERNEL(pick_rows, const void* const* raws, int dtype, const i64* picks, i64 rows, i64 width, double* out) {
    i64 at = thread_index();
    if (at >= rows * width) return;
    out[blockIdx.y * rows * width + at] = load(raws[blockIdx.y], dtype, picks[at / width] * width + at % width);
}
