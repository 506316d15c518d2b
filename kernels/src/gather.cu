// Tiles of a matrix whose samples have been shuffled, gathered from the full triangle of the original.

// Where the pair i < j lies among square tiles of `edge` that cover the triangle row by row.
__device__ inline i64 place_in_whole(u32 i, u32 j, u32 samples, u32 edge) {
    i64 top = i / edge * edge, side = j / edge * edge;
    i64 height = least(edge, samples - top), width = least(edge, samples - side);
    i64 band = top * samples - top * (top + 1) / 2;
    if (top == side) return band + row_origin(i - top, height, 1) + (j - top);
    return band + height * (height - 1) / 2 + height * (side - top - height) + (i - top) * width + (j - side);
}

// Gives the tile's pair (i, j) the entry (`by_row[i]`, `by_col[j]`) of `whole`.
// One warp per row of the tile (x) in each row of both stacks (y).
KERNEL(gather, const wide* whole, i64 pitch, u32 samples, u32 edge, const u32* by_row, const u32* by_col, i64 rows,
       i64 cols, int upper, wide* out, i64 out_pitch) {
    i64 i = warp_index();
    if (i >= rows) return;
    i64 origin = blockIdx.y * out_pitch + row_origin(i, cols, upper);
    for (i64 j = (upper ? i + 1 : 0) + lane_index(); j < cols; j += 32) {
        u32 a = by_row[i], b = by_col[j];
        out[origin + j] = whole[blockIdx.y * pitch + place_in_whole(a < b ? a : b, a < b ? b : a, samples, edge)];
    }
}
