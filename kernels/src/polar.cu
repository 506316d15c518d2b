// The steps between the GEMMs of the polar iteration, which `polar.rs` in repsim-cuda explains.
//
// The grid's y is the matrix of a batch, and a warp takes a row of it.

// Divides each matrix by a root of its entry in `squares`: the square root if `roots` is 1, and the fourth root if it
// is 2. A matrix whose entry is 0 stays 0. `from` may be `to`.
KERNEL(polar_scale, const void* from, int dtype, i64 rows, i64 cols, const double* squares, int roots, wide* to) {
    i64 row = warp_index(), start = (blockIdx.y * rows + row) * cols;
    if (row >= rows) return;
    double divisor = squares[blockIdx.y];
    for (int root = 0; root < roots; root++) divisor = sqrt(divisor);
    double factor = divisor == 0 ? 0 : 1 / divisor;
    for (i64 at = start + lane_index(); at < start + cols; at += 32) to[at] = (wide)(load(from, dtype, at) * factor);
}

// Replaces each `square` = A² by a·I + b·A + c·A², for A = `gram`, which is `order` × `order`.
KERNEL(polar_polynomial, const wide* gram, i64 order, double a, double b, double c, wide* square) {
    i64 row = warp_index(), start = (blockIdx.y * order + row) * order;
    if (row >= order) return;
    for (i64 col = lane_index(); col < order; col += 32) {
        wide diagonal = col == row ? (wide)a : 0;
        square[start + col] = diagonal + ((wide)b * gram[start + col] + (wide)c * square[start + col]);
    }
}

#define SPLIT_TOGETHER 4

struct alignas(16) Floats {
    float values[SPLIT_TOGETHER];
};

struct alignas(8) Halves {
    unsigned short bits[SPLIT_TOGETHER];
};

// As `store_split`, for SPLIT_TOGETHER consecutive values. `len` and `at` must be multiples of SPLIT_TOGETHER.
__device__ inline void store_split_together(unsigned short* run, i64 len, i64 at, Floats floats) {
    Halves high, low;
#pragma unroll
    for (int k = 0; k < SPLIT_TOGETHER; k++) {
        high.bits[k] = float_to_half(floats.values[k]);
        low.bits[k] = float_to_half(floats.values[k] - half_to_float(high.bits[k]));
    }
    *(Halves*)(run + at) = high;
    *(Halves*)(run + len + at) = low;
    *(Halves*)(run + 2 * len + at) = high;
    *(Halves*)(run + 3 * len + at) = high;
}

// Multiplies each f32 matrix by `gain`, and stores it as `store_split` does. In `across`, each row is a run. In `down`,
// which may be null, each whole matrix is one run.
// A lane moves four columns at once, so `from`, `across` and `down` must be aligned to 16 bytes, and `cols` a multiple
// of four.
KERNEL(polar_split, const float* from, i64 rows, i64 cols, double gain, unsigned short* across, unsigned short* down) {
    i64 row = warp_index();
    if (row >= rows) return;
    i64 matrix_start = blockIdx.y * rows * cols;
    i64 start = matrix_start + row * cols;
    for (i64 col = SPLIT_TOGETHER * lane_index(); col < cols; col += SPLIT_TOGETHER * 32) {
        Floats floats = *(const Floats*)(from + start + col);
#pragma unroll
        for (int k = 0; k < SPLIT_TOGETHER; k++) floats.values[k] *= (float)gain;
        store_split_together(across + 4 * start, cols, col, floats);
        if (down) store_split_together(down + 4 * matrix_start, rows * cols, row * cols + col, floats);
    }
}
