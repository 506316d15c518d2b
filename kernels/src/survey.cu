// A layer's *survey*: the statistics of its columns and rows, in f64. The kernels run in the order they are written.
//
// x is a stored value, and y is x after its row's `RowMap` has normalised it. A column's `shift` is its median y over a
// few picked rows, and its *peak* is its largest |y − shift|. The layer has one `scale`, and z = (y − shift) · scale.
//
// The grid's y is the layer, among several of one shape. Each layer has its address in `raws`, and its survey
// starts `stride` f64 values after the previous layer's. In `maps` and `parts`, the layers follow each other with no
// gap.

// The most rows that a median is taken over.
#define MEDIAN_ROWS 31
// The rows in a *strip*, over which one thread sums a column.
#define STRIP 64

// Finds each row's map. If there are `picks`, row k is the layer's row picks[k]. One warp per row.
KERNEL(survey_rows, const void* const* raws, int dtype, const i64* picks, i64 rows, i64 width, int norm, RowMap* maps) {
    i64 row = warp_index();
    if (row >= rows) return;
    i64 start = (picks ? picks[row] : row) * width;
    RowMap map = map_row(raws[blockIdx.y], dtype, start, width, norm);
    if (lane_index() == 0) maps[blockIdx.y * rows + row] = map;
}

// Each column's lower median over the picked rows: the greatest value with at most (count − 1) / 2
// below it. One thread per column, with its values in registers.
KERNEL(survey_medians, const void* const* raws, int dtype, const i64* picks, int count, i64 width, const RowMap* maps,
       double* shift, i64 stride) {
    i64 j = thread_index();
    if (j >= width) return;
    const void* raw = raws[blockIdx.y];
    maps += blockIdx.y * count;
    double values[MEDIAN_ROWS];
#pragma unroll
    for (int b = 0; b < MEDIAN_ROWS; b++) values[b] = infinity();
#pragma unroll 1
    for (int a = 0; a < count; a++) {
        double value = normalised(load(raw, dtype, picks[a] * width + j), maps[a]);
        // This is `values[a] = value`, but registers cannot be indexed by a variable.
#pragma unroll
        for (int b = 0; b < MEDIAN_ROWS; b++) values[b] = b == a ? value : values[b];
    }
    double median = -infinity();
#pragma unroll 1
    for (int a = 0; a < count; a++) {
        // This is `values[a]`, read from memory again for the same reason.
        double value = normalised(load(raw, dtype, picks[a] * width + j), maps[a]);
        int below = 0;
#pragma unroll
        for (int b = 0; b < MEDIAN_ROWS; b++) below += values[b] < value;
        if (below <= (count - 1) / 2 && value > median) median = value;
    }
    shift[blockIdx.y * stride + j] = median;
}

// One column's statistics over one strip: its peak there, and Σv and Σv² for v = (y − shift) · scale_for(peak).
// Each part has a scale of its own, so that its sums can be taken before the layer's scale is known, with no overflow.
struct ColumnPart {
    double peak, sum, squares;
};

// One column of a strip of rows.
struct ColumnStrip {
    const void* raw;
    int dtype, norm;
    i64 start, width, rows;
    const RowMap* maps;
    double shift;

    // Calls visit(y − shift) for each row.
    template <class Visit>
    __device__ void for_each_shifted(Visit visit) const {
        if (norm == NORM_NONE) {
            for_each_value(raw, dtype, start, width, rows, [&](i64, double x) { visit(x - shift); });
        } else {
            for_each_value(raw, dtype, start, width, rows, [&](i64 row, double x) { visit(normalised(x, maps[row]) - shift); });
        }
    }
};

// Writes each layer's `parts`, which are strips × `width`. One thread per column of each strip.
KERNEL_WITH_RESIDENT_BLOCKS(ROW_BLOCKS, survey_strips, const void* const* raws, int dtype, i64 rows, i64 width,
                            int norm, const RowMap* maps, const double* shift, ColumnPart* parts, i64 stride) {
    i64 at = thread_index(), j = at % width, first = at / width * STRIP;
    if (first >= rows) return;
    const void* raw = raws[blockIdx.y];
    maps += blockIdx.y * rows;
    shift += blockIdx.y * stride;
    parts += blockIdx.y * ((rows + STRIP - 1) / STRIP) * width;
    ColumnStrip strip = {raw, dtype, norm, first * width + j, width, least(STRIP, rows - first), maps + first, shift[j]};
    double peak = 0, sum = 0, squares = 0;
    strip.for_each_shifted([&](double shifted) { peak = fmax(peak, fabs(shifted)); });
    double scale = scale_for(peak);
    strip.for_each_shifted([&](double shifted) {
        double scaled = shifted * scale;
        sum += scaled;
        squares += scaled * scaled;
    });
    parts[at] = ColumnPart{peak, sum, squares};
}

// Merges the strips, in order, into each column's running peak, sum and sum of squares. The sums are always at the
// scale of their peak, so they are rescaled to that of the new peak. One thread per column.
KERNEL(survey_columns, const ColumnPart* parts, i64 strips, i64 width, double* peaks, double* sums,
       double* squares, i64 stride) {
    i64 j = thread_index();
    if (j >= width) return;
    parts += blockIdx.y * strips * width;
    peaks += blockIdx.y * stride;
    sums += blockIdx.y * stride;
    squares += blockIdx.y * stride;
    double peak = peaks[j];
    for (i64 strip = 0; strip < strips; strip++) peak = fmax(peak, parts[strip * width + j].peak);
    double scale = scale_for(peak), ratio = scale / scale_for(peaks[j]);
    double sum = sums[j] * ratio, square = squares[j] * ratio * ratio;
    for (i64 strip = 0; strip < strips; strip++) {
        ColumnPart part = parts[strip * width + j];
        ratio = scale / scale_for(part.peak);
        sum += part.sum * ratio;
        square += part.squares * ratio * ratio;
    }
    peaks[j] = peak;
    sums[j] = sum;
    squares[j] = square;
}

// Finds the layer's scale from its largest peak. Each column's entry in `sums` becomes its mean z, and that in
// `squares` its Σz². One block per layer.
KERNEL(survey_scale, const double* peaks, i64 width, i64 samples, double* sums, double* squares,
       double* scale, i64 stride) {
    __shared__ double warp_peaks[BLOCK / 32];
    peaks += blockIdx.y * stride;
    sums += blockIdx.y * stride;
    squares += blockIdx.y * stride;
    double peak = 0;
    for (i64 j = threadIdx.x; j < width; j += BLOCK) peak = fmax(peak, peaks[j]);
    peak = warp_max(peak);
    if (lane_index() == 0) warp_peaks[threadIdx.x / 32] = peak;
    __syncthreads();
    for (int warp = 0; warp < BLOCK / 32; warp++) peak = fmax(peak, warp_peaks[warp]);
    double layer_scale = scale_for(peak);
    for (i64 j = threadIdx.x; j < width; j += BLOCK) {
        double ratio = layer_scale / scale_for(peaks[j]);
        sums[j] = sums[j] * ratio / (double)samples;
        squares[j] = squares[j] * ratio * ratio;
    }
    if (threadIdx.x == 0) scale[blockIdx.y * stride] = layer_scale;
}

// Writes each row's z·z to `norms`, z·mean to `dots`, and z·probe_weights to `probes`. A probe serves as a hash of the
// row. One warp per row.
//
// A row is flawed if it has a value that is not finite, or if normalising it would divide by 0. Such a row has the code
// ~(2 · row + (1 if it is finite)). `flaw` gets the greatest code, which the complement makes that of the first flawed
// row.
KERNEL_WITH_RESIDENT_BLOCKS(ROW_BLOCKS, survey_dots, const void* const* raws, int dtype, i64 rows, i64 width, int norm,
                            const RowMap* maps, const double* shift, const double* scale, const double* mean,
                            double* norms, double* dots, double* probes, i64 stride, const double* probe_weights,
                            i64 first_row, u64* flaw) {
    i64 row = warp_index();
    if (row >= rows) return;
    const void* raw = raws[blockIdx.y];
    RowMap map = maps[blockIdx.y * rows + row];
    i64 survey_start = blockIdx.y * stride;
    shift += survey_start;
    mean += survey_start;
    double layer_scale = scale[survey_start];
    // A row cannot be normalised if all its values equal this: any constant if rows are centred, and else 0.
    double flat_value = norm == NORM_CENTRED_UNIT ? load(raw, dtype, row * width) : 0;
    double squares = 0, dot = 0, probe = 0;
    bool has_non_finite = false, can_normalise = norm == NORM_NONE;
    for_each_in_row(raw, dtype, row * width, width, [&](i64 j, double x) {
        double z = (normalised(x, map) - __ldg(shift + j)) * layer_scale;
        squares += z * z;
        dot += z * __ldg(mean + j);
        probe += z * __ldg(probe_weights + j);
        has_non_finite |= !(fabs(x) < infinity());
        can_normalise |= x != flat_value;
    });
    squares = warp_sum(squares);
    dot = warp_sum(dot);
    probe = warp_sum(probe);
    has_non_finite = __ballot_sync(ALL_LANES, has_non_finite) != 0;
    can_normalise = __ballot_sync(ALL_LANES, can_normalise) != 0;
    if (lane_index() != 0) return;
    norms[survey_start + row] = squares;
    dots[survey_start + row] = dot;
    probes[survey_start + row] = probe;
    if (has_non_finite || !can_normalise) {
        atomicMax(flaw + survey_start, ~(u64)(2 * (first_row + row) + !has_non_finite));
    }
}
