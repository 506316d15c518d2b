// The one pass from a batch of products to their places in a stack. Each form is a kernel of its own.
//
// A warp takes a span of columns (y) in one row (x) of one task (z), and goes through it a window at a time.
// The compiler cannot tell that a task's pointers lead to global memory which no kernel is writing, so loads use __ldg.

// The forms from SQUARED on are functions of a squared distance.
enum Form { PRODUCT, CENTRED, SQUARED, ROOT, GAUSSIAN, GAUSSIAN_SQUARED, GAUSSIAN_ROOT, EXPONENTIAL, KEY };

// One job's share of a block. All arrays count from the block's corner.
struct Task {
    const wide* products;  // One matrix for each chunk of features.
    void* stack;           // Where the job's tile starts.
    const narrow *left, *right;
    const double *left_norms, *right_norms;
    const double *left_gains, *right_gains;  // The factors that undo the scales of split rows, or null.
    const double *by_row, *by_col;  // Offsets, rates or exponents, where the form has them.
    const unsigned char *left_repeated, *right_repeated;  // Or null, where no sample is marked.
    i64 rounded;  // Whether the stack holds narrow values.
    double close, offset, gain;
};

// What the tasks of a launch share.
struct BlockLayout {
    i64 rows, cols;
    i64 top, side;  // The block's corner in its tile.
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

// The columns of a row that a warp stores.
struct Columns {
    int first, end;

    __device__ bool has(int j) const { return j >= first && j < end; }
    __device__ int nearest(int j) const { return j < first ? first : j < end ? j : end - 1; }
};

// exp(a) + exp(b) − 2·exp((a + b − s) / 2), without ∞ − ∞.
__device__ inline double exponential_distance(double a, double b, double s) {
    if (s == 0) return 0;
    double half_gap = a == b ? 0 : fabs(a - b) / 2, drop = expm1(-half_gap);
    double t = drop * drop - 2 * (1 + drop) * expm1(-s / 2);
    double root = exp(fmax(a, b) / 2);
    return t == 0 ? 0 : root * t * root;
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
// `keys.rs` in repsim-core explains it.
__device__ inline wide cosine_key(wide g, wide s) {
    auto orthogonal = magnitude_bits((wide)(1 << 27)), size = magnitude_bits(g) >> 1;
    return from_bits(g > (wide)(1 << 25) ? magnitude_bits(s) >> 1 : g < 0 ? orthogonal + size : orthogonal - size);
}

template <Form FORM>
__device__ inline wide curve(const Task& task, wide s, int i, int j) {
    if (FORM == SQUARED) return (wide)(((double)s - task.offset) * task.gain);
    if (FORM == ROOT) return (wide)(((double)sqrt(s) - task.offset) * task.gain);
    double by_col = __ldg(task.by_col + j);
    if (FORM == EXPONENTIAL) return (wide)exponential_distance(__ldg(task.by_row + i), by_col, s * task.gain);
    wide t = (wide)(s * by_col);
    if (FORM == GAUSSIAN) return exp(-t);
    wide squared = -2 * expm1(-t);
    return FORM == GAUSSIAN_SQUARED ? squared : sqrt(squared);
}

// cuBLAS may add a product's terms in another order at each place, which would split the ties of equal rows. So a
// pair with a repeated sample gets its product or squared distance from this, which has one order.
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
// and consecutive j, and recomputes each close pair together, so that those reads are coalesced too.
__device__ inline wide squared_distance(const Task& task, wide g, int i, int j, bool is_kept, i64 pitch) {
    wide both = is_kept ? (wide)__ldg(task.left_norms + i) + (wide)__ldg(task.right_norms + j) : 0;
    wide s = both - 2 * g;
    u32 close = __ballot_sync(ALL_LANES, is_kept && s < (wide)task.close * both);
    for (; close; close &= close - 1) {
        int owner = __ffs(close) - 1;
        const narrow *x = task.left + i * pitch, *w = task.right + (j - lane_index() + owner) * pitch;
        double sum = 0;
#pragma unroll 2
        for (i64 k = lane_index(); k < pitch; k += 32) {
            double gap = to_wide(x[k]) - to_wide(w[k]);
            sum += gap * gap;
        }
        sum = warp_sum(sum);
        if (lane_index() == owner) s = (wide)sum;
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

// The entry of each lane's pair (i, j), in any form and with marked samples. A whole warp calls this.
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
        // Lanes outside the kept columns repeat the nearest one. Without branches, all the loads go out together.
#pragma unroll
        for (int step = 0; step < LOADS_PER_LANE; step++) {
            int at = 32 * step + lane_index();
            window.values[at] = from_product<FORM>(task, window.values[at], i, kept.nearest(base + at));
        }
        return;
    }
    // This code is long, and one copy of it needs fewer registers than four.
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

// Stores a window in a row from column `base`, which lies at a multiple of 16 bytes. Each lane stores 16 bytes at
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
    int diagonal = block.upper ? (int)(block.top + i + 1 - block.side) : 0;
    int span_start = blockIdx.y * SPAN;
    Columns kept = {(int)greatest(diagonal, span_start), (int)least(span_start + SPAN, block.cols)};
    if (kept.first >= kept.end) return;

    i64 origin = row_origin(block.top + i, block.tile_cols, (int)block.upper) + block.side;
    bool is_narrow = BITS == 16 && task.rounded;
    int value_bytes = is_narrow ? sizeof(narrow) : sizeof(wide);
    char* row = (char*)task.stack + origin * value_bytes;
    // The rows of a triangle start anywhere, so the first window starts up to 16 bytes early.
    int misalignment = (int)((u64)(row + kept.first * value_bytes) % 16) / value_bytes;
    for (int base = kept.first - misalignment; base < kept.end; base += WINDOW_COLS) {
        // Most GPUs are slow at f64, and one chunk has no need of it.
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
