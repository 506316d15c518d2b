// A layer's statistics, in f64. The kernels run in the order they are written.
//
// The grid's y is the layer, among several of one shape. Each layer has its address in `raws`, and its survey
// starts `stride` words after the previous layer's. The layers' maps and parts lie end to end.

#define MEDIAN_ROWS 31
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
#pragma unroll
        for (int b = 0; b < MEDIAN_ROWS; b++) values[b] = b == a ? value : values[b];
    }
    double median = -infinity();
#pragma unroll 1
    for (int a = 0; a < count; a++) {
        // Read again, because registers cannot be indexed by a variable.
        double value = normalised(load(raw, dtype, picks[a] * width + j), maps[a]);
        int below = 0;
#pragma unroll
        for (int b = 0; b < MEDIAN_ROWS; b++) below += values[b] < value;
        if (below <= (count - 1) / 2 && value > median) median = value;
    }
    shift[blockIdx.y * stride + j] = median;
}

// The largest |y − shift| of some rows of a column, and the sum of (y − shift) · scale_for(peak) and of its
// squares. With a scale for each part, the sums can be taken before the layer's scale is known, with no overflow.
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

// One thread per column of each strip of rows.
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
        double z = shifted * scale;
        sum += z;
        squares += z * z;
    });
    parts[at] = ColumnPart{peak, sum, squares};
}

// Merges the strips, in order, into each column's running peak and sum. One thread per column.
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

// Finds the layer's scale, and turns the columns' sums into means at that scale. One block per layer.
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
    double common = scale_for(peak);
    for (i64 j = threadIdx.x; j < width; j += BLOCK) {
        double ratio = common / scale_for(peaks[j]);
        sums[j] = sums[j] * ratio / (double)samples;
        squares[j] = squares[j] * ratio * ratio;
    }
    if (threadIdx.x == 0) scale[blockIdx.y * stride] = common;
}

// Each row's z·z, z·mean and z·probe_weights, for z = (y − shift) · scale. An unusable row has the code
// ~(2 · row + (1 if it is finite)). `flaw` gets the greatest code, which is the first such row's. One warp per row.
KERNEL_WITH_RESIDENT_BLOCKS(ROW_BLOCKS, survey_dots, const void* const* raws, int dtype, i64 rows, i64 width, int norm,
                            const RowMap* maps, const double* shift, const double* scale, const double* mean,
                            double* norms, double* dots, double* probes, i64 stride, const double* probe_weights,
                            i64 first_row, u64* flaw) {
    i64 row = warp_index();
    if (row >= rows) return;
    const void* raw = raws[blockIdx.y];
    RowMap map = maps[blockIdx.y * rows + row];
    i64 survey = blockIdx.y * stride;
    shift += survey;
    mean += survey;
    double common = scale[survey];
    double level = norm == NORM_CENTRED_UNIT ? load(raw, dtype, row * width) : 0;
    double squares = 0, dot = 0, probe = 0;
    bool broken = false, varied = norm == NORM_NONE;
    for_each_in_row(raw, dtype, row * width, width, [&](i64 j, double x) {
        double z = (normalised(x, map) - __ldg(shift + j)) * common;
        squares += z * z;
        dot += z * __ldg(mean + j);
        probe += z * __ldg(probe_weights + j);
        broken |= !(fabs(x) < infinity());
        varied |= x != level;
    });
    squares = warp_sum(squares);
    dot = warp_sum(dot);
    probe = warp_sum(probe);
    broken = __ballot_sync(ALL_LANES, broken) != 0;
    varied = __ballot_sync(ALL_LANES, varied) != 0;
    if (lane_index() != 0) return;
    norms[survey + row] = squares;
    dots[survey + row] = dot;
    probes[survey + row] = probe;
    if (broken || !varied) atomicMax(flaw + survey, ~(u64)(2 * (first_row + row) + !broken));
}
