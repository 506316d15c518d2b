// Types, conversions and reductions that all kernels share. NVRTC compiles them at run time, when no header is at hand.
//
// The kernels are compiled once for each precision, with BITS as 16, 32 or 64. `narrow` is the type of a product's
// operands, and `wide` that of its sums. Blocks are one-dimensional, and have BLOCK threads unless a kernel says
// otherwise. In a kernel's comment, (x), (y) and (z) name the axis of the grid that something is spread along.
//
// A *tile* is a block of pairs of samples, stored row by row. An `upper` tile lies on the diagonal, and stores only the
// pairs whose column is greater than their row. A *stack* is a matrix that has one layer's tile in each of its rows.
// A *pitch* is the number of values from the start of one row to the start of the next.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;

#define BLOCK 256
#define WARPS (BLOCK / 32)
#define ALL_LANES 0xffffffffu

// The resident blocks are those that must fit on a multiprocessor at once, as in `__launch_bounds__`. Asking for only
// two keeps ptxas from spilling registers to fit more.
#define KERNEL(name, ...) KERNEL_WITH_RESIDENT_BLOCKS(2, name, __VA_ARGS__)

// The emulator, which runs the kernels on a CPU, defines this macro and these conversions in tests/emulator/shim.h.
#ifdef __CUDACC_RTC__
#define PASTE(name, bits) name##_f##bits
#define VARIANT(name, bits) PASTE(name, bits)
#define KERNEL_WITH_RESIDENT_BLOCKS(blocks, name, ...) \
    extern "C" __global__ void __launch_bounds__(BLOCK, blocks) VARIANT(name, BITS)(__VA_ARGS__)

__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

#if BITS == 64
typedef double wide;
#else
typedef float wide;
#endif

#if BITS == 16
struct narrow {
    unsigned short bits;
};
__device__ inline narrow to_narrow(wide value) { return narrow{float_to_half(value)}; }
__device__ inline wide to_wide(narrow value) { return half_to_float(value.bits); }
#else
typedef wide narrow;
__device__ inline narrow to_narrow(wide value) { return value; }
__device__ inline wide to_wide(narrow value) { return value; }
#endif

// A `Vector` is as many narrow values as one 16-byte load or store moves.
#define PER_VECTOR (16 / (int)sizeof(narrow))

struct alignas(16) Vector {
    narrow values[PER_VECTOR];
};

// Tensor cores multiply f32 values that are split into two of f16: xw ≈ x_high·w_low + x_low·w_high + x_high·w_high.
// A *run* is `len` consecutive values, each below 2^15, that are split together. It is stored as four arrays of `len`
// f16: high, low, high, high. The dot product of x's first three arrays with w's last three is then the sum above. The
// small terms come first, since a tensor core drops the digits of a term that lie below those of its running sum. This
// stores the run's value number `at`.
__device__ inline void store_split(unsigned short* run, i64 len, i64 at, float value) {
    unsigned short high = float_to_half(value);
    run[at] = run[2 * len + at] = run[3 * len + at] = high;
    run[len + at] = float_to_half(value - half_to_float(high));
}

// A stack holds narrow values if it is `rounded`, and else wide ones.
__device__ inline wide load_stacked(const void* stack, int rounded, i64 at) {
    return rounded ? to_wide(((const narrow*)stack)[at]) : ((const wide*)stack)[at];
}

// The pair (row, col) of a tile has the index row_origin(row, cols, upper) + col. In an upper tile, the rows up to and
// including this one leave out 1 + 2 + … + (row + 1) pairs.
__device__ inline i64 row_origin(i64 row, i64 cols, int upper) {
    return row * cols - (upper ? (row + 1) * (row + 2) / 2 : 0);
}

__device__ inline i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline i64 warp_index() { return thread_index() / 32; }
__device__ inline int warp_in_block() { return threadIdx.x / 32; }
__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline i64 least(i64 a, i64 b) { return a < b ? a : b; }
__device__ inline i64 greatest(i64 a, i64 b) { return a > b ? a : b; }
__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

// The format of values behind an untyped pointer. It is the same for all threads of a launch.
enum Dtype { F16, BF16, F32, F64 };

__device__ inline double load(const void* values, int dtype, i64 at) {
    switch (dtype) {
        case F16: return half_to_float(((const unsigned short*)values)[at]);
        case BF16: return __uint_as_float((u32)((const unsigned short*)values)[at] << 16);
        case F32: return ((const float*)values)[at];
        default: return ((const double*)values)[at];
    }
}

// With one load at a time, a thread would leave most of the memory's bandwidth unused.
#define LOADS_IN_FLIGHT 8
// The resident blocks that kernels ask for if they spend their time in `for_each_value`. With this many, a thread has
// enough registers for its LOADS_IN_FLIGHT values.
#define ROW_BLOCKS 3

template <Dtype DTYPE>
__device__ inline void load_several(const void* values, i64 first, i64 step, double (&loaded)[LOADS_IN_FLIGHT]) {
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++) loaded[k] = load(values, DTYPE, first + k * step);
}

// Calls visit(k, value) in order, for `count` values that start at `first` and lie `step` apart. The values are loaded
// LOADS_IN_FLIGHT at a time. So are any that `visit` itself loads, if it has no branches.
template <class Visit>
__device__ inline void for_each_value(const void* values, int dtype, i64 first, i64 step, i64 count, Visit visit) {
    i64 done = 0;
#pragma unroll 1
    for (; done + LOADS_IN_FLIGHT <= count; done += LOADS_IN_FLIGHT) {
        double loaded[LOADS_IN_FLIGHT];
        switch (dtype) {
            case F16: load_several<F16>(values, first + done * step, step, loaded); break;
            case BF16: load_several<BF16>(values, first + done * step, step, loaded); break;
            case F32: load_several<F32>(values, first + done * step, step, loaded); break;
            default: load_several<F64>(values, first + done * step, step, loaded);
        }
#pragma unroll
        for (int k = 0; k < LOADS_IN_FLIGHT; k++) visit(done + k, loaded[k]);
    }
#pragma unroll 1
    for (; done < count; done++) visit(done, load(values, dtype, first + done * step));
}

// A warp goes through the row of `width` values at `start`. Each lane calls visit(column, value) for every 32nd column.
template <class Visit>
__device__ inline void for_each_in_row(const void* values, int dtype, i64 start, i64 width, Visit visit) {
    int lane = lane_index();
    auto visit_column = [&](i64 k, double value) { visit(32 * k + lane, value); };
    for_each_value(values, dtype, start + lane, 32, (width - lane + 31) / 32, visit_column);
}

// The sum over a warp. Every lane gets the same bits, because at each step two partner lanes add the same two values.
__device__ inline double warp_sum(double value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

__device__ inline double warp_max(double value) {
    for (int step = 16; step > 0; step /= 2) value = fmax(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The power of two that brings `peak` into [2^13, 2^14), or as near as a factor of 2^±1000 can.
__device__ inline double scale_for(double peak) {
    // An f64 has its exponent in the 11 bits from bit 52, with a bias of 1023.
    i64 exponent = 13 - (((__double_as_longlong(peak) >> 52) & 0x7ff) - 1023);
    exponent = exponent < -1000 ? -1000 : least(exponent, 1000);
    return __longlong_as_double((exponent + 1023) << 52);
}
