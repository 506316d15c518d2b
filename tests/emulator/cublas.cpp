// cuBLAS's handle and its two batched GEMMs.

#include <set>
#include <sstream>

#include "emulator.h"
#include "products.h"

// From release.cpp: this library's version, and that of the cuBLASLt which the loader has bound it to.
int release_property(int property);
extern "C" int cublasLtGetProperty(int property, int* value);

namespace {

enum BlasStatus { OK = 0, NOT_INITIALIZED = 1, BAD_VALUE = 7, ARCH_MISMATCH = 8, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { R_32F = 0, R_64F = 1, R_16F = 2 };
enum Compute { COMPUTE_32F = 68, COMPUTE_64F = 70 };
constexpr int DISALLOW_REDUCED_PRECISION_REDUCTION = 16;

struct Blas : Handle {
    int math_mode;
    Handle* stream;
};

Sums chosen_sums() {
    Sums sums{};
    const char* list = getenv("REPSIM_EMULATOR_SUMS");
    std::istringstream names(list ? list : "");
    for (std::string name; std::getline(names, name, ',');) {
        if (name != "plain" && name != "truncating" && name != "split") {
            fault("REPSIM_EMULATOR_SUMS takes plain, truncating and split");
        }
        sums = {sums.truncating || name == "truncating", sums.split || name == "split"};
    }
    return sums;
}

size_t value_bytes(const Matrix& matrix) { return matrix.type == R_16F ? 2 : matrix.type == R_32F ? 4 : 8; }

// These two take the shape after any transpose.
bool has_valid_ld(const Matrix& matrix, int rows, int cols) {
    return matrix.ld >= std::max(1, matrix.transposed ? cols : rows);
}

bool is_placed(const Matrix& matrix, size_t rows, size_t cols, size_t alignment) {
    if (matrix.transposed) std::swap(rows, cols);
    return emulator_holds(matrix.address, ((cols - 1) * matrix.ld + rows) * value_bytes(matrix)) &&
           matrix.address % std::max(alignment, value_bytes(matrix)) == 0;
}

// What would fault on a GPU, or give undefined values, without an error status.
bool is_placed(const Gemm& g, size_t alignment) {
    return is_placed(g.a, g.m, g.k, alignment) && is_placed(g.b, g.k, g.n, alignment) &&
           is_placed(g.c, g.m, g.n, alignment) && g.c.address != g.a.address && g.c.address != g.b.address;
}

bool matches_its_lt() {
    int minor;
    cublasLtGetProperty(1, &minor);
    return minor == release_property(1);
}

// Checks a call, reads its scalars and counts it. Beyond cuBLAS's own checks, it refuses what would lose accuracy.
BlasStatus accept(const Blas* blas, Gemm& gemm, const void* alpha, const void* beta, int count) {
    if (!blas || !is_current(blas)) return NOT_INITIALIZED;
    if (!matches_its_lt()) return BAD_VALUE;
    auto& [m, n, k, gemm_alpha, gemm_beta, a, b, c, compute] = gemm;
    bool operations = unsigned(a.transposed) <= 2 && unsigned(b.transposed) <= 2;
    if (m < 0 || n < 0 || k < 0 || count < 0 || !alpha || !beta || !operations) return BAD_VALUE;
    if (!has_valid_ld(a, m, k) || !has_valid_ld(b, k, n) || !has_valid_ld(c, m, n)) return BAD_VALUE;
    bool single = compute == COMPUTE_32F && c.type == R_32F && (a.type == R_32F || a.type == R_16F);
    bool twice = compute == COMPUTE_64F && c.type == R_64F && a.type == R_64F;
    if (a.type != b.type || !(single || twice) || !m || !n || !k) return NOT_SUPPORTED;
    if (blas->math_mode != DISALLOW_REDUCED_PRECISION_REDUCTION) return NOT_SUPPORTED;
    auto scalar = [&](const void* at) { return twice ? *static_cast<const double*>(at) : *static_cast<const float*>(at); };
    gemm_alpha = scalar(alpha);
    gemm_beta = scalar(beta);
    uint64_t flops = uint64_t{2} * m * n * k * count;
    emulator_count(GEMMS, 1);
    emulator_count(GEMM_FLOPS, flops);
    if (a.type == R_16F) emulator_count(TENSOR_CORE_FLOPS, flops);
    return OK;
}

// A matrix as it is stored: `lines` runs of `line_bytes`, which start `step` bytes apart.
struct Footprint {
    uint64_t address, lines, line_bytes, step;
    auto operator<=>(const Footprint&) const = default;
};

Footprint footprint(const Matrix& matrix, size_t rows, size_t cols) {
    if (matrix.transposed) std::swap(rows, cols);
    return {matrix.address, cols, rows * value_bytes(matrix), matrix.ld * value_bytes(matrix)};
}

// A value that several factors of one batch share counts once.
void count_traffic(int count, const std::function<Gemm(int)>& nth) {
    auto at = [](uint64_t address) { return reinterpret_cast<const void*>(address); };
    std::set<Footprint> factors;
    for (int index = 0; index < count; index++) {
        Gemm gemm = nth(index);
        count_if_stack(at(gemm.c.address), value_bytes(gemm.c) * gemm.m * gemm.n);
        if (emulator_is_stack(at(gemm.a.address))) factors.insert(footprint(gemm.a, gemm.m, gemm.k));
        if (emulator_is_stack(at(gemm.b.address))) factors.insert(footprint(gemm.b, gemm.k, gemm.n));
    }
    std::vector<std::pair<uint64_t, uint64_t>> lines;
    for (const Footprint& factor : factors) {
        for (uint64_t line = 0, start = factor.address; line < factor.lines; line++, start += factor.step) {
            lines.push_back({start, start + factor.line_bytes});
        }
    }
    std::ranges::sort(lines);
    uint64_t counted_to = 0, bytes = 0;
    for (auto [start, end] : lines) {
        if (end > counted_to) bytes += end - std::max(start, counted_to);
        counted_to = std::max(counted_to, end);
    }
    emulator_count(STACK_BYTES, bytes);
}

// Queues a batch. `nth` gives each of its products when the stream gets there.
void enqueue(const Blas* blas, int count, size_t alignment, std::function<Gemm(int)> nth) {
    if (emulator_is_counting()) emulator_enqueue(blas->stream, [=] { count_traffic(count, nth); });
    if (emulator_skips()) return;
    emulator_enqueue(blas->stream, [=, sums = chosen_sums()] {
        for (int index = 0; index < count; index++) {
            Gemm gemm = nth(index);
            if (!is_placed(gemm, alignment)) fault("a GEMM's matrices overlap, or are not aligned device memory");
            auto* run = gemm.a.type == R_64F   ? multiply<double, double>
                        : gemm.a.type == R_16F ? multiply<_Float16, float>
                                               : multiply<float, float>;
            run(gemm, sums, index);
        }
    });
}

}  // namespace

EXPORT BlasStatus cublasCreate_v2(Blas** blas) {
    if (!is_current(nullptr)) return NOT_INITIALIZED;
    if (release_property(0) >= 13 && emulator_capability(emulator_device()) < 75) return ARCH_MISMATCH;
    emulator_count(SETUP_CALLS, 1);
    *blas = new Blas{{emulator_device()}, 0, nullptr};
    return OK;
}

EXPORT BlasStatus cublasDestroy_v2(Blas* blas) {
    delete blas;
    return OK;
}

EXPORT BlasStatus cublasSetStream_v2(Blas* blas, Handle* stream) {
    if (!is_current(blas) || !is_current(stream)) return NOT_INITIALIZED;
    blas->stream = stream;
    return OK;
}

EXPORT BlasStatus cublasSetMathMode(Blas* blas, int mode) {
    blas->math_mode = mode;
    return OK;
}

EXPORT BlasStatus cublasGemmStridedBatchedEx(Blas* blas, int op_a, int op_b, int m, int n, int k, const void* alpha,
                                             uint64_t a, int a_type, int lda, int64_t a_stride, uint64_t b, int b_type,
                                             int ldb, int64_t b_stride, const void* beta, uint64_t c, int c_type,
                                             int ldc, int64_t c_stride, int count, int compute, int) {
    if (count > 1 && c_stride < int64_t{n - 1} * ldc + m) return BAD_VALUE;
    Gemm first{m, n, k, 0, 0, {a, op_a, a_type, lda}, {b, op_b, b_type, ldb}, {c, 0, c_type, ldc}, compute};
    if (BlasStatus status = accept(blas, first, alpha, beta, count)) return status;
    auto nth = [=](int index) {
        Gemm gemm = first;
        gemm.a.address += index * a_stride * value_bytes(gemm.a);
        gemm.b.address += index * b_stride * value_bytes(gemm.b);
        gemm.c.address += index * c_stride * value_bytes(gemm.c);
        return gemm;
    };
    if (count && !(is_placed(first, 1) && is_placed(nth(count - 1), 1))) return EXECUTION_FAILED;
    enqueue(blas, count, 1, nth);
    return OK;
}

EXPORT BlasStatus cublasGemmBatchedEx(Blas* blas, int op_a, int op_b, int m, int n, int k, const void* alpha,
                                      const uint64_t* a, int a_type, int lda, const uint64_t* b, int b_type, int ldb,
                                      const void* beta, const uint64_t* c, int c_type, int ldc, int count, int compute,
                                      int) {
    Gemm shape{m, n, k, 0, 0, {0, op_a, a_type, lda}, {0, op_b, b_type, ldb}, {0, 0, c_type, ldc}, compute};
    if (BlasStatus status = accept(blas, shape, alpha, beta, count)) return status;
    for (const uint64_t* list : {a, b, c}) {
        if (reinterpret_cast<uint64_t>(list) % 16 != 0) return BAD_VALUE;
        if (!emulator_holds(reinterpret_cast<uint64_t>(list), count * sizeof *list)) return EXECUTION_FAILED;
    }
    enqueue(blas, count, 16, [=](int index) {
        Gemm gemm = shape;
        gemm.a.address = a[index];
        gemm.b.address = b[index];
        gemm.c.address = c[index];
        return gemm;
    });
    return OK;
}
