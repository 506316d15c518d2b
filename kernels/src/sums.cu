// Long sums. A GEMM adds one chunk of terms, and these kernels add the chunks in f64, in a fixed order.
//
// A chunk of a stack is `depth` consecutive columns, and a *run* is one row of one chunk. Runs are numbered chunk by
// chunk.

// Copies `len` columns of a stack, from `start`, into `packed`, as chunks × rows × `depth` narrow values
// padded with zeros. `totals`, if any, gets the sum of each of those runs. One warp per run.
KERNEL(pack, const void* stack, int rounded, i64 pitch, i64 start, i64 len, i64 rows, i64 chunks, i64 depth,
       narrow* packed, double* totals) {
    i64 run = warp_index();
    if (run >= chunks * rows) return;
    i64 chunk_start = run / rows * depth;
    i64 from = run % rows * pitch + start + chunk_start;
    i64 remaining = len - chunk_start;
    // The stack's values must be narrow already, as they always are unless BITS is 16, and the run must be aligned.
    bool can_load_vectors = (rounded || BITS != 16) && from % PER_VECTOR == 0;
    double total = 0;
    for (i64 k = lane_index() * PER_VECTOR; k < depth; k += 32 * PER_VECTOR) {
        Vector vector;
        if (can_load_vectors && k + PER_VECTOR <= remaining) {
            vector = *(const Vector*)((const narrow*)stack + from + k);
        } else {
#pragma unroll
            for (int v = 0; v < PER_VECTOR; v++) {
                vector.values[v] = to_narrow(k + v < remaining ? load_stacked(stack, rounded, from + k + v) : 0);
            }
        }
        *(Vector*)(packed + run * depth + k) = vector;
        if (totals) {
#pragma unroll
            for (int v = 0; v < PER_VECTOR; v++) total += to_wide(vector.values[v]);
        }
    }
    if (!totals) return;
    total = warp_sum(total);
    if (lane_index() == 0) totals[run] = total;
}

// As `pack`, for f32 values that go to the tensor cores. Each run is scaled to suit f16 and split, and `gains` gets the
// factor that undoes its scale.
KERNEL(pack_split, const float* stack, i64 pitch, i64 start, i64 len, i64 rows, i64 chunks, i64 depth,
       unsigned short* packed, double* gains, double* totals) {
    i64 run = warp_index();
    if (run >= chunks * rows) return;
    i64 chunk_start = run / rows * depth, remaining = len - chunk_start;
    stack += run % rows * pitch + start + chunk_start;
    double peak = 0, sum = 0;
    for (i64 k = lane_index(); k < least(depth, remaining); k += 32) {
        peak = fmax(peak, fabs((double)stack[k]));
        sum += stack[k];
    }
    double scale = scale_for(warp_max(peak));
    for (i64 k = lane_index(); k < depth; k += 32) {
        store_split(packed + 4 * run * depth, depth, k, k < remaining ? (float)(stack[k] * scale) : 0);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) gains[run] = 1 / scale;
    if (lane_index() == 0 && totals) totals[run] = sum;
}

// The sum of each run that `pack` would make, and the sum of its squares, without a copy. Either output may be null.
// One warp per run.
KERNEL(sum_runs, const void* stack, int rounded, i64 pitch, i64 start, i64 len, i64 rows, i64 chunks, i64 depth,
       double* totals, double* squares) {
    i64 run = warp_index();
    if (run >= chunks * rows) return;
    i64 chunk_start = run / rows * depth;
    i64 from = run % rows * pitch + start + chunk_start;
    double total = 0, sum_of_squares = 0;
#pragma unroll 8
    for (i64 k = lane_index(); k < least(depth, len - chunk_start); k += 32) {
        double value = to_wide(to_narrow(load_stacked(stack, rounded, from + k)));
        total += value;
        sum_of_squares += value * value;
    }
    total = warp_sum(total);
    sum_of_squares = warp_sum(sum_of_squares);
    if (lane_index() == 0 && totals) totals[run] = total;
    if (lane_index() == 0 && squares) squares[run] = sum_of_squares;
}

// Adds `products`, which are chunks × `rows` × `pitch`, to `sums`. The sums are a matrix of `width` columns. If
// `width` is 0, they are instead a packed lower triangle with its diagonal, and `sums` points to its row `top`.
//
// The gains are null unless the runs came from `pack_split`. Each product is then multiplied by the gains of its row
// and its column. Each chunk has `row_gains_pitch` gains for rows and `col_gains_pitch` for columns.
//
// A few layers have too few sums to keep a GPU busy. So `sums` holds several sets of `sums_len` partial sums, and the
// chunks are dealt out to the sets in turn. One thread per entry (x) of each set (y).
KERNEL(fold_products, const wide* products, i64 chunks, i64 rows, i64 pitch, i64 top, i64 width, double* sums,
       i64 sums_len, const double* row_gains, i64 row_gains_pitch, const double* col_gains, i64 col_gains_pitch) {
    i64 at = thread_index();
    i64 row = at / pitch, col = at % pitch;
    if (row >= rows || col >= (width ? width : top + row + 1)) return;
    i64 row_start = width ? row * width : row * top + row * (row + 1) / 2;
    double* entry = sums + blockIdx.y * sums_len + row_start + col;
    double sum = *entry;
#pragma unroll 4
    for (i64 chunk = blockIdx.y; chunk < chunks; chunk += gridDim.y) {
        double term = products[chunk * rows * pitch + at];
        if (row_gains) term = term * row_gains[chunk * row_gains_pitch + row] * col_gains[chunk * col_gains_pitch + col];
        sum += term;
    }
    *entry = sum;
}

// Adds `parts`, which are `count` × `len`, to the `len` values of `sums`. One warp per sum, since the sums are few and
// their parts many.
KERNEL(fold, const double* parts, i64 count, i64 len, double* sums) {
    i64 at = warp_index();
    if (at >= len) return;
    double sum = 0;
    for (i64 part = lane_index(); part < count; part += 32) sum += parts[part * len + at];
    sum = warp_sum(sum);
    if (lane_index() == 0) sums[at] += sum;
}

// Adds one chunk's products to `sums`. If it is the `first` chunk, they overwrite `sums`. One thread per entry.
KERNEL(add_chunk, const wide* products, i64 len, int first, double* sums) {
    i64 at = thread_index();
    if (at < len) sums[at] = (first ? 0 : sums[at]) + products[at];
}

// The dot products a·b of a batch (y) of arrays of `len` values. Each is left as `parts` partial sums, so `sums` is
// `parts` × batch. One warp per part (x).
KERNEL(dot, const void* a, int a_dtype, const void* b, int b_dtype, i64 len, i64 parts, double* sums) {
    i64 part = warp_index(), start = blockIdx.y * len;
    if (part >= parts) return;
    double sum = 0;
    for (i64 at = part * 32 + lane_index(); at < len; at += parts * 32) {
        sum += load(a, a_dtype, start + at) * load(b, b_dtype, start + at);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) sums[part * gridDim.y + blockIdx.y] = sum;
}
