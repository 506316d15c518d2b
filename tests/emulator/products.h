// The arithmetic of the emulator's GEMMs. cuBLAS promises no order of summation, so there are several.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

// One column-major factor or result.
struct Matrix {
    uint64_t address;
    int transposed, type, ld;
};

// C = alpha·A·B + beta·C, where C is m × n.
struct Gemm {
    int m, n, k;
    double alpha, beta;
    Matrix a, b, c;
    int compute;
};

// How a GEMM adds its terms. With neither flag, each entry is one running sum in the compute type.
struct Sums {
    // f16 products are added as tensor cores add them.
    bool truncating;
    // A sum is cut in three, at points that depend on where its entry lies and on its place in the batch.
    bool split;
};

#ifdef __AVX512F__
constexpr int VECTOR_BYTES = 64, COLS = 8;
#else
constexpr int VECTOR_BYTES = 32, COLS = 6;
#endif

// COLS columns of a result, each two vectors high.
template <class Real>
struct Block {
    typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
    static constexpr int LANES = VECTOR_BYTES / sizeof(Real), ROWS = 2 * LANES;
    Vector sums[COLS][2] = {};

    static Vector load(const Real* from) {
        Vector vector;
        memcpy(&vector, from, sizeof vector);
        return vector;
    }

    void add_rounding(const Real* left, const Real* right, size_t from, size_t to) {
        for (size_t p = from; p < to; p++) {
            Vector low = load(left + p * ROWS), high = load(left + p * ROWS + LANES);
#pragma GCC unroll 8
            for (int col = 0; col < COLS; col++) {
                sums[col][0] += low * right[p * COLS + col];
                sums[col][1] += high * right[p * COLS + col];
            }
        }
    }

    // Sixteen exact products join the sum at a time. All seventeen terms are cut off two bits below the last
    // place of the largest, and their total is cut off to f32. Nothing rounds up, so long sums come out small.
    void add_truncating(const Real* left, const Real* right, size_t from, size_t to) {
        typedef int32_t Bits __attribute__((vector_size(VECTOR_BYTES)));
        auto power = [](Vector value) { return (Bits)value & 0x7f800000; };
        auto whole = [](Vector value) { return __builtin_convertvector(value, Bits); };
        for (size_t first = from; first < to; first += 16) {
            size_t count = std::min<size_t>(16, to - first);
            for (int col = 0; col < COLS; col++) {
                for (int half = 0; half < 2; half++) {
                    Vector terms[16], &sum = sums[col][half], spoiled = sum;
                    // The floor lies below any product of f16 values, and keeps the scales normal.
                    Bits largest = power(sum), floor = Bits{} + (32 << 23);
                    largest = largest > floor ? largest : floor;
                    for (size_t p = 0; p < count; p++) {
                        terms[p] = load(left + (first + p) * ROWS + half * LANES) * right[(first + p) * COLS + col];
                        largest = power(terms[p]) > largest ? power(terms[p]) : largest;
                        spoiled += terms[p];
                    }
                    Vector unit = (Vector)(largest - (25 << 23)), inverse = 1 / unit;
                    Bits total = whole(sum * inverse);
                    for (size_t p = 0; p < count; p++) total += whole(terms[p] * inverse);
                    Vector nearest = __builtin_convertvector(total, Vector);
                    // A true comparison is −1, and one less in a float's bits is the next value towards zero.
                    Bits overshot = total > 0 ? whole(nearest) > total : whole(nearest) < total;
                    sum = largest == 0x7f800000 ? spoiled : (Vector)((Bits)nearest + overshot) * unit;
                }
            }
        }
    }
};

// Lays `count` lines of `depth` values out as strips of WIDTH lines, each depth-major and padded with zeros.
template <int WIDTH, class Stored, class Real>
void pack(const Matrix& matrix, bool lines_are_contiguous, size_t count, size_t depth, std::vector<Real>& packed) {
    auto* values = reinterpret_cast<const Stored*>(matrix.address);
    size_t line_step = lines_are_contiguous ? matrix.ld : 1, depth_step = lines_are_contiguous ? 1 : matrix.ld;
    packed.resize((count + WIDTH - 1) / WIDTH * WIDTH * depth);
    for (size_t first = 0; first < count; first += WIDTH) {
        size_t lines = std::min<size_t>(WIDTH, count - first);
        for (size_t p = 0; p < depth; p++) {
            Real* out = &packed[first * depth + p * WIDTH];
            const Stored* in = values + first * line_step + p * depth_step;
            if (lines == WIDTH && line_step == 1) {
                for (size_t line = 0; line < WIDTH; line++) out[line] = in[line];
            } else if (lines == WIDTH) {
                for (size_t line = 0; line < WIDTH; line++) out[line] = in[line * line_step];
            } else {
                for (size_t line = 0; line < WIDTH; line++) out[line] = line < lines ? Real(in[line * line_step]) : 0;
            }
        }
    }
}

// Computes product number `index` of a batch.
template <class Stored, class Real>
void multiply(const Gemm& gemm, Sums sums, uint64_t index) {
    constexpr int ROWS = Block<Real>::ROWS;
    thread_local std::vector<Real> a, b;
    size_t depth = gemm.k;
    pack<ROWS, Stored>(gemm.a, gemm.a.transposed, gemm.m, depth, a);
    pack<COLS, Stored>(gemm.b, !gemm.b.transposed, gemm.n, depth, b);
    Real alpha = gemm.alpha, beta = gemm.beta;
    for (int i = 0; i < gemm.m; i += ROWS) {
        for (int j = 0; j < gemm.n; j += COLS) {
            auto part = [&](size_t from, size_t to) {
                Block<Real> block;
                if constexpr (!std::is_same_v<Stored, Real>) {
                    if (sums.truncating) return block.add_truncating(&a[i * depth], &b[j * depth], from, to), block;
                }
                return block.add_rounding(&a[i * depth], &b[j * depth], from, to), block;
            };
            uint64_t place = ((index * 65599 + i + 1) * 65599 + j) * 0x9e3779b97f4a7c15;
            auto [cut, later] = std::minmax({(place >> 24 & 0xfffff) % depth, (place >> 44) % depth});
            Block<Real> block = part(0, sums.split ? cut : depth);
            if (sums.split) {
                for (const Block<Real>& more : {part(cut, later), part(later, depth)}) {
                    for (int at = 0; at < 2 * COLS; at++) block.sums[at / 2][at % 2] += more.sums[at / 2][at % 2];
                }
            }
            Real values[COLS][ROWS];
            memcpy(values, block.sums, sizeof values);
            for (int col = 0; col < std::min(COLS, gemm.n - j); col++) {
                Real* out = reinterpret_cast<Real*>(gemm.c.address) + size_t(j + col) * gemm.c.ld + i;
                if (alpha == 1 && beta == 0 && i + ROWS <= gemm.m) {
                    memcpy(out, values[col], sizeof values[col]);
                    continue;
                }
                for (int row = 0; row < std::min(ROWS, gemm.m - i); row++) {
                    out[row] = alpha * values[col][row] + (beta == 0 ? 0 : beta * out[row]);
                }
            }
        }
    }
}
