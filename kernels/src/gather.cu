// Tiles of a matrix whose samples have been shuffled, gathered from the full triangle of the original.

// The index of the pair i < j in the full triangle. That is stored tile by tile, and a tile has at most `edge` rows and
// columns. The tiles that share their rows make a *band*: first the upper tile on the diagonal, and then the rectangles
// to its right.
__device__ inline i64 place_in_whole(u32 i, u32 j, u32 samples, u32 edge) {
    // The first row and the first column of the pair's tile.
    i64 top = i / edge * edge, left = j / edge * edge;
    i64 height = least(edge, samples - top), width = least(edge, samples - left);
    i64 band_start = top * samples - top * (top + 1) / 2;
    if (top == left) return band_start + row_origin(i - top, height, 1) + (j - top);
    // Skips the band's diagonal tile, then the rectangles before this one, and then this one's earlier rows.
    return band_start + height * (height - 1) / 2 + height * (left - top - height) + (i - top) * width + (j - left);
}

// Gives the tile's pair (i, j) the entry (`by_row[i]`, `by_col[j]`) of the full triangle, `whole`.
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
