// From stored rows to the operand of a product: normalise, shift, scale, round.
//
// The result is a *panel*: some of a layer's rows as narrow values, padded with zeros for a GEMM.

enum RowNorm { NORM_NONE, NORM_UNIT, NORM_CENTRED_UNIT };

// How one row is normalised: its value x becomes (x · scale − mean) / length.
struct RowMap {
    double scale, mean, length, reciprocal;
};

// Applies a row's map to x. A division has branches, so this multiplies by the length's reciprocal, and corrects the
// quotient by its remainder. Without the correction, a row with one nonzero value would not come out as exactly ±1.
__device__ inline double normalised(double x, RowMap map) {
    double centred = x * map.scale - map.mean;
    double quotient = centred * map.reciprocal;
    return fma(fma(-quotient, map.length, centred), map.reciprocal, quotient);
}

// The map of the row that starts at `start`. A whole warp calls this. The order of its sums depends only on the width,
// so equal rows get equal maps.
__device__ inline RowMap map_row(const void* raw, int dtype, i64 start, i64 width, int norm) {
    RowMap map = {1, 0, 1, 1};
    if (norm == NORM_NONE) return map;
    double peak = 0, sum = 0, squares = 0;
    for_each_in_row(raw, dtype, start, width, [&](i64, double x) { peak = fmax(peak, fabs(x)); });
    map.scale = scale_for(warp_max(peak));
    if (norm == NORM_CENTRED_UNIT) {
        for_each_in_row(raw, dtype, start, width, [&](i64, double x) { sum += x * map.scale; });
        map.mean = warp_sum(sum) / (double)width;
    }
    for_each_in_row(raw, dtype, start, width, [&](i64, double x) {
        double centred = x * map.scale - map.mean;
        squares += centred * centred;
    });
    map.length = sqrt(warp_sum(squares));
    map.reciprocal = 1 / map.length;
    return map;
}

// A task: `rows` × `width` stored values that become `height` × `pitch` values of one panel. It is the struct
// `Preparation` of panel.rs.
struct Preparation {
    const void* raw;
    const double *shift, *scale;  // One of each for every column.
    void* panel;
    double* row_numbers;  // An output for each row: its squared norm from `prepare`, or its gain from `prepare_split`.
    i64 dtype, norm, rows, width, height, pitch;
};

// One row of a task. A row of padding has a width of 0.
struct OperandRow {
    Preparation task;
    i64 start, width;
    RowMap map;

    // A warp calls visit(column, value) for the columns from `first` up to `end`. Those beyond the width are 0.
    template <class Visit>
    __device__ void for_each(i64 first, i64 end, Visit visit) const {
        i64 values_end = greatest(first, least(end, width));
        for_each_in_row(task.raw, (int)task.dtype, start + first, values_end - first, [&](i64 offset, double x) {
            i64 j = first + offset;
            visit(j, (normalised(x, map) - __ldg(task.shift + j)) * __ldg(task.scale + j));
        });
        for (i64 j = values_end + lane_index(); j < end; j += 32) visit(j, 0.0);
    }
};

__device__ inline OperandRow operand_row(const Preparation& task, i64 row) {
    if (row >= task.rows) return {task, 0, 0, RowMap{}};
    i64 start = row * task.width;
    return {task, start, task.width, map_row(task.raw, (int)task.dtype, start, task.width, (int)task.norm)};
}

// Writes `height` rows of each task's panel, `pitch` values apart, and the squared norms of the rounded rows.
// Whatever lies beyond `rows` × `width` becomes 0. One warp per row (x) of each task (y).
KERNEL_WITH_RESIDENT_BLOCKS(ROW_BLOCKS, prepare, const Preparation* tasks) {
    const Preparation task = tasks[blockIdx.y];
    i64 row = warp_index();
    if (row >= task.height) return;
    narrow* out = (narrow*)task.panel + row * task.pitch;
    double squares = 0;
    operand_row(task, row).for_each(0, task.pitch, [&](i64 j, double z) {
        narrow rounded = to_narrow((wide)z);
        out[j] = rounded;
        double widened = to_wide(rounded);
        squares += widened * widened;
    });
    squares = warp_sum(squares);
    if (lane_index() == 0) task.row_numbers[row] = squares;
}

// As `prepare`, for f32 values that go to the tensor cores. Each row is scaled to suit f16, and stored by `store_split`
// in runs of `run_len` values, at four f16 for each value. A row's gain is the factor that undoes its scale.
KERNEL_WITH_RESIDENT_BLOCKS(ROW_BLOCKS, prepare_split, const Preparation* tasks, i64 run_len) {
    const Preparation task = tasks[blockIdx.y];
    i64 row = warp_index();
    if (BITS != 32 || row >= task.height) return;
    OperandRow values = operand_row(task, row);
    double peak = 0;
    values.for_each(0, task.pitch, [&](i64, double z) { peak = fmax(peak, fabs(z)); });
    double row_scale = scale_for(warp_max(peak));
    if (lane_index() == 0) task.row_numbers[row] = 1 / row_scale;
    for (i64 first = 0; first < task.pitch; first += run_len) {
        i64 len = least(run_len, task.pitch - first);
        unsigned short* run = (unsigned short*)task.panel + 4 * (row * task.pitch + first);
        values.for_each(first, first + len,
                        [&](i64 j, double z) { store_split(run, len, j - first, (float)(z * row_scale)); });
    }
}
