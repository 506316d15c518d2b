// The epilogue turns a GEMM's dot products into a tile's entries, and stores those in a stack, all in one pass.
//
// A launch covers one *block* of a tile: a rectangle of its pairs, not a block of threads. It has a task for each
// layer's matrix that is being filled. The pair (i, j) is row i of the task's `left` operand and row j of its `right`
// one.
//
// A warp takes up to SPAN columns (y) in one row (x) of one task (z), and goes through them WINDOW_COLS at a time.
// The compiler cannot tell that a task's pointers lead to global memory which no kernel is writing, so loads use __ldg.

// The formula of an entry. Each has a kernel of its own. The forms from SQUARED on are functions of a squared distance,
// and the code tests for them by `FORM >= SQUARED`.
enum Form { PRODUCT, CENTRED, SQUARED, ROOT, GAUSSIAN, GAUSSIAN_SQUARED, GAUSSIAN_ROOT, EXPONENTIAL, KEY };

// The inputs and the output for one layer's block. The inputs start at the block's first row or column.
struct Task {
    const wide* products;  // One matrix for each chunk of features.
    void* stack;           // Where the layer's whole tile starts.
    const narrow *left, *right;
    const double *left_norms, *right_norms;  // Each row's squared norm.
    const double *left_gains, *right_gains;  // The factors that undo the scales of `prepare_split`, or null.
    const double *by_row, *by_col;  // Offsets, rates or exponents, where the form has them.
    const unsigned char *left_repeated, *right_repeated;  // Marks of rows that have an equal row, or null.
    i64 rounded;  // Whether the stack holds narrow values.
    // A pair is *close* if its squared distance is below `close` times the sum of its squared norms.
    double close, offset, gain;
};

// What the tasks of a launch share.
struct BlockLayout {
    i64 rows, cols;
    i64 top, side;  // The block's first row and first column in its tile.
    i64 tile_cols, upper;
    i64 product_pitch, panel_pitch;
    i64 chunks, chunk_stride;  // How many matrices of products a task has, and how far apart they start.
};

// How many loads a lane has in flight, and so how many columns a warp finishes at a time.
#define LOADS_PER_LANE 4
#define WINDOW_COLS (32 * LOADS_PER_LANE)
#define SPAN 1024

struct alignas(16) Window {
    wide values[WINDOW_COLS];
};

// The columns of a row that a warp stores, called the *kept* columns. A window may reach beyond them on either side.
struct Columns {
    int first, end;

    __device__ bool has(int j) const { return j >= first && j < end; }
    __device__ int nearest(int j) const { return j < first ? first : j < end ? j : end - 1; }
};

// exp(a) + exp(b) − 2·exp((a + b − s) / 2), without ∞ − ∞. With h = |a − b| / 2, that is exp(max(a, b)) times
// (exp(−h) − 1)² − 2·exp(−h)·(exp(−s / 2) − 1).
__device__ inline double exponential_distance(double a, double b, double s) {
    if (s == 0) return 0;
    double half_gap = a == b ? 0 : fabs(a - b) / 2, gap_expm1 = expm1(-half_gap);
    double factor = gap_expm1 * gap_expm1 - 2 * (1 + gap_expm1) * expm1(-s / 2);
    double root_of_exp = exp(fmax(a, b) / 2);
    return factor == 0 ? 0 : root_of_exp * factor * root_of_exp;
}

// A wide value's bits without its sign, and back.
#if BITS == 64
__device__ inline u64 magnitude_bits(double value) { return (u64)__double_as_longlong(value) & (~0ull >> 1); }
__device__ inline double from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
#else
__device__ inline u32 magnitude_bits(float value) { return __float_as_uint(value) & (~0u >> 1); }
__device__ inline float from_bits(u32 bits) { return __uint_as_float(bits); }
#endif

// The key that orders a cosine distance, from the product g and the squared distance s of rows of length 2^13.
// 2^27 is the s of orthogonal rows, and 2^25 is the g of a cosine of 1/2. `keys.rs` in repsim-core explains the key.
__device__ inline wide cosine_key(wide g, wide s) {
    auto orthogonal = magnitude_bits((wide)(1 << 27)), g_bits = magnitude_bits(g) >> 1;
    return from_bits(g > (wide)(1 << 25) ? magnitude_bits(s) >> 1 : g < 0 ? orthogonal + g_bits : orthogonal - g_bits);
}

// The entry of the pair (i, j) from its squared distance s, for the forms from SQUARED to EXPONENTIAL.
template <Form FORM>
__device__ inline wide curve(const Task& task, wide s, int i, int j) {
    if (FORM == SQUARED) return (wide)(((double)s - task.offset) * task.gain);
    if (FORM == ROOT) return (wide)(((double)sqrt(s) - task.offset) * task.gain);
    double by_col = __ldg(task.by_col + j);
    if (FORM == EXPONENTIAL) return (wide)exponential_distance(__ldg(task.by_row + i), by_col, s * task.gain);
    wide t = (wide)(s * by_col);
    if (FORM == GAUSSIAN) return exp(-t);
    // The squared distance in the Gaussian kernel's feature space, 2 − 2·exp(−t).
    wide squared = -2 * expm1(-t);
    return FORM == GAUSSIAN_SQUARED ? squared : sqrt(squared);
}

// The dot product of the pair (i, j) or, if `squared`, its squared distance. The terms are added in the same order for
// every pair. cuBLAS's order may depend on a pair's position, so equal rows could get unequal distances to a third row.
__device__ inline wide in_fixed_order(const Task& task, int i, int j, i64 pitch, bool squared) {
    const Vector *x = (const Vector*)(task.left + i * pitch), *w = (const Vector*)(task.right + j * pitch);
    double sum = 0;
#pragma unroll 1
    for (i64 k = 0; k < pitch / PER_VECTOR; k++) {
        Vector left = x[k], right = w[k];
        wide part = 0;
#pragma unroll
        for (int v = 0; v < PER_VECTOR; v++) {
            wide a = to_wide(left.values[v]), b = to_wide(right.values[v]);
            part += squared ? (a - b) * (a - b) : a * b;
        }
        sum += part;
    }
    return (wide)sum;
}

// The squared distance of each lane's pair (i, j), from its product g. A whole warp calls this with one i
// and consecutive j. Cancellation spoils ‖x‖² + ‖w‖² − 2g for a close pair, so that is recomputed from x − w. All lanes
// work on one such pair at a time, so that their reads are coalesced.
__device__ inline wide squared_distance(const Task& task, wide g, int i, int j, bool is_kept, i64 pitch) {
    wide norm_sum = is_kept ? (wide)__ldg(task.left_norms + i) + (wide)__ldg(task.right_norms + j) : 0;
    wide s = norm_sum - 2 * g;
    u32 close_lanes = __ballot_sync(ALL_LANES, is_kept && s < (wide)task.close * norm_sum);
    // Each turn takes the lowest set bit, and then clears it.
    for (; close_lanes; close_lanes &= close_lanes - 1) {
        int close_lane = __ffs(close_lanes) - 1;
        const narrow *x = task.left + i * pitch, *w = task.right + (j - lane_index() + close_lane) * pitch;
        double sum = 0;
#pragma unroll 2
        for (i64 k = lane_index(); k < pitch; k += 32) {
            double gap = to_wide(x[k]) - to_wide(w[k]);
            sum += gap * gap;
        }
        sum = warp_sum(sum);
        if (lane_index() == close_lane) s = (wide)sum;
    }
    return s;
}

__device__ inline bool is_marked(const unsigned char* marks, int sample) { return marks && __ldg(marks + sample); }

// The entry of the pair (i, j), for the forms before SQUARED.
template <Form FORM>
__device__ inline wide from_product(const Task& task, wide product, int i, int j) {
    if (FORM == PRODUCT) return (wide)(product * task.gain);
    return (product - ((wide)__ldg(task.by_row + i) + (wide)__ldg(task.by_col + j))) * (wide)task.gain;
}

// The entry of each lane's pair (i, j), in any form, and whether or not its rows are repeated. A whole warp calls this.
template <Form FORM>
__device__ inline wide entry(const Task& task, wide product, int i, int j, bool is_kept, i64 pitch) {
    bool repeated = is_kept && (is_marked(task.left_repeated, i) || is_marked(task.right_repeated, j));
    wide squared = FORM >= SQUARED ? squared_distance(task, product, i, j, is_kept && !repeated, pitch) : 0;
    if (!is_kept) return 0;
    if (repeated && FORM >= SQUARED) squared = in_fixed_order(task, i, j, pitch, true);
    if (repeated && (FORM < SQUARED || FORM == KEY)) product = in_fixed_order(task, i, j, pitch, false);
    if (FORM < SQUARED) return from_product<FORM>(task, product, i, j);
    return FORM == KEY ? cosine_key(product, squared) : curve<FORM>(task, squared, i, j);
}

// Turns a window of products from column `base` of row i into entries.
template <Form FORM>
__device__ inline void compute_entries(Window& window, const Task& task, int i, int base, Columns kept, i64 pitch) {
    bool has_marks = task.left_repeated || task.right_repeated;
    if (FORM < SQUARED && !has_marks) {
        // A lane outside the kept columns reads for the nearest kept one, and its entry is never stored. That avoids a
        // branch, so all the loads go out together.
#pragma unroll
        for (int step = 0; step < LOADS_PER_LANE; step++) {
            int at = 32 * step + lane_index();
            window.values[at] = from_product<FORM>(task, window.values[at], i, kept.nearest(base + at));
        }
        return;
    }
    // `entry` is long, and unrolling the loop over it would take more registers.
#pragma unroll 1
    for (int at = lane_index(); at < WINDOW_COLS; at += 32) {
        window.values[at] = entry<FORM>(task, window.values[at], i, base + at, kept.has(base + at), pitch);
    }
}

// Fills a window with the products of row i from column `base`. The products of several chunks are added up as Sum.
template <class Sum>
__device__ inline void load_products(Window& window, const Task& task, const BlockLayout& block, int i, int base, Columns kept) {
    const wide* row = task.products + i * block.product_pitch;
    Sum sums[LOADS_PER_LANE] = {};
#pragma unroll 3
    for (int chunk = 0; chunk < block.chunks; chunk++) {
#pragma unroll
        for (int step = 0; step < LOADS_PER_LANE; step++) {
            int j = base + 32 * step + lane_index();
            sums[step] += kept.has(j) ? __ldg(row + chunk * block.chunk_stride + j) : 0;
        }
    }
    if (BITS == 32 && task.left_gains) {
        double row_gain = __ldg(task.left_gains + i);
#pragma unroll
        for (int step = 0; step < LOADS_PER_LANE; step++) {
            int j = kept.nearest(base + 32 * step + lane_index());
            sums[step] = (Sum)(sums[step] * row_gain * __ldg(task.right_gains + j));
        }
    }
#pragma unroll
    for (int step = 0; step < LOADS_PER_LANE; step++) window.values[32 * step + lane_index()] = (wide)sums[step];
}

__device__ inline void convert(wide value, wide& stored) { stored = value; }
#if BITS == 16
__device__ inline void convert(wide value, narrow& stored) { stored = to_narrow(value); }
#endif

// Stores a window in a row from column `base`, whose address is a multiple of 16. Each lane stores 16 bytes at
// once, except at the two ends of the kept columns.
template <class Stored>
__device__ inline void store_entries(const Window& window, Stored* row, int base, Columns kept) {
    constexpr int LEN = 16 / sizeof(Stored);
    struct alignas(16) Packet {
        Stored values[LEN];
    };
#pragma unroll
    for (int start = 0; start < WINDOW_COLS; start += 32 * LEN) {
        int at = start + lane_index() * LEN;
        if (at >= WINDOW_COLS) return;
        Packet packet;
#pragma unroll
        for (int v = 0; v < LEN; v++) convert(window.values[at + v], packet.values[v]);
        int j = base + at;
        if (kept.has(j) && kept.has(j + LEN - 1)) {
            *(Packet*)(row + j) = packet;
            continue;
        }
#pragma unroll
        for (int v = 0; v < LEN; v++) {
            if (kept.has(j + v)) row[j + v] = packet.values[v];
        }
    }
}

// Computes and stores one warp's span of a row.
template <Form FORM>
__device__ inline void finish(const Task* tasks, const BlockLayout& block) {
    // Lanes compute neighbouring entries, so that their loads are coalesced. They exchange entries here, so that each stores
    // 16 contiguous bytes.
    __shared__ Window windows[WARPS];
    Window& window = windows[warp_in_block()];
    int i = (int)warp_index();
    if (i >= block.rows) return;
    const Task task = tasks[blockIdx.z];
    int past_diagonal = block.upper ? (int)(block.top + i + 1 - block.side) : 0;
    int span_start = blockIdx.y * SPAN;
    Columns kept = {(int)greatest(past_diagonal, span_start), (int)least(span_start + SPAN, block.cols)};
    if (kept.first >= kept.end) return;

    i64 origin = row_origin(block.top + i, block.tile_cols, (int)block.upper) + block.side;
    bool is_narrow = BITS == 16 && task.rounded;
    int value_bytes = is_narrow ? sizeof(narrow) : sizeof(wide);
    char* row = (char*)task.stack + origin * value_bytes;
    // The rows of an upper tile can start at any address. The first window starts `misalignment` values early, so that
    // all windows are aligned to 16 bytes.
    int misalignment = (int)((u64)(row + kept.first * value_bytes) % 16) / value_bytes;
    for (int base = kept.first - misalignment; base < kept.end; base += WINDOW_COLS) {
        // Several chunks are added in f64. Most GPUs are slow at that, so a single chunk stays in the wide type.
        if (block.chunks == 1) {
            load_products<wide>(window, task, block, i, base, kept);
        } else {
            load_products<double>(window, task, block, i, base, kept);
        }
        compute_entries<FORM>(window, task, i, base, kept, block.panel_pitch);
        __syncwarp();
        if (is_narrow) {
            store_entries(window, (narrow*)row, base, kept);
        } else {
            store_entries(window, (wide*)row, base, kept);
        }
        __syncwarp();
    }
}

// Four resident blocks leave a thread 64 registers. These kernels wait on memory, and need the warps to hide that.
#define EPILOGUE(name, form) \
    KERNEL_WITH_RESIDENT_BLOCKS(4, name, const Task* tasks, BlockLayout block) { finish<form>(tasks, block); }

EPILOGUE(epilogue_product, PRODUCT)
EPILOGUE(epilogue_centred, CENTRED)
EPILOGUE(epilogue_squared, SQUARED)
EPILOGUE(epilogue_root, ROOT)
EPILOGUE(epilogue_gaussian, GAUSSIAN)
EPILOGUE(epilogue_gaussian_squared, GAUSSIAN_SQUARED)
EPILOGUE(epilogue_gaussian_root, GAUSSIAN_ROOT)
EPILOGUE(epilogue_exponential, EXPONENTIAL)
EPILOGUE(epilogue_key, KEY)
