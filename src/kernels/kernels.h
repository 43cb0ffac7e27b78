// The table of kernels for one vector width. Kernels compute on raw spans, which may have any
// alignment unless typed; they never allocate, throw, keep state or touch a byte beyond a span.
#pragma once

#include <cstdint>
#include <span>

#include "acl/acl_base.h"
#include "kernels/matmul.h"
#include "numeric/dtype.h"

namespace fh {

// One value, or one for each column.
struct PerColumn {
  float value;
  const float* values = nullptr;
};

// code = saturate(value / divisor * multiplier + offset), with NaN as code 0.
struct Quantization {
  aclDataType type;
  RoundMode mode = RoundMode::kRint;
  PerColumn divisor{1};
  float multiplier = 1;
  PerColumn offset{-0.0F};  // Unlike +0, adding -0 changes no value.
  // A promise: there is no divisor or table, and every result rounds to a value of the type.
  bool in_range = false;
  bool past_cache = false;  // As in Target. Only INT8 in range, without an offset, heeds it.
};

// Values that are to be multiplied by more than this may be mostly subnormal. With a smaller
// multiplier, a subnormal value's nearest code is zero in every type.
inline constexpr float kHugeMultiplier = 0x1p96F;

// One operand of the SwiGLU: ((x + integer_bias) * column_scales) * row_scale + bias.
// Only INT32 input has the terms after x; null ones are skipped.
struct GluInput {
  const uint8_t* x = nullptr;
  const uint8_t* integer_bias = nullptr;
  const float* column_scales = nullptr;
  const float* bias = nullptr;
  float row_scale = 1;
};

struct GluRow {
  aclDataType type;
  GluInput gate, linear;
  bool interleaved;  // `gate` holds both operands, in turn. Only when clamped.
  bool clamped;      // The variant that uses the next three.
  float limit, alpha, linear_bias;
  const float* smoothing;  // Multiplies the result; may be null.
  int64_t next_row;        // Bytes from this row of x to the next, for prefetching.
  bool prefetch_near;      // Into the first-level cache.
  Prefetcher* pages;       // If given, it is advanced by a row, and next_row is not used.
};

// Widens FLOAT, FLOAT16 or BFLOAT16 values, and multiplies them by their factors if given.
struct RowLoad {
  aclDataType type;
  const uint8_t* x;
  const float* factors;
  bool wants_range = false;
  int64_t next_row = 0;  // Bytes from this row to the next, for prefetching.
  // The factors are powers of two, and some so large that the values may be subnormal.
  bool has_huge_factors = false;
  bool prefetch_near = false;
};

// All three are NaN if a value is.
struct RowExtent {
  float peak, lowest, highest;
};

// ((x * factor) * scales + offsets) * last_scales + last_offsets, rounded at each step. Null tables
// are skipped.
struct Affine {
  aclDataType type;  // FLOAT, FLOAT16 or BFLOAT16; INT8 too on the way to the last two.
  const void* x;
  float factor = 1;  // Not for INT8.
  const float *scales = nullptr, *offsets = nullptr, *last_scales = nullptr,
              *last_offsets = nullptr;
  bool divides = false;  // By `last_scales`.
  int64_t next_row = 0;  // How many bytes ahead of x to prefetch, if any.
  // A row of 16-bit values to prefetch. Where x is in cache, the memory would else be idle.
  const uint8_t* upcoming = nullptr;
};

struct WeightedRow {
  const uint8_t* x;
  float weight;
  const uint8_t* next;  // The row that takes its place in the next call, for prefetching.
};

// Each is multiplied by its weight and added in turn, rounded at both steps.
struct WeightedRows {
  aclDataType type;
  std::span<const WeightedRow> rows;
  bool starts;  // There are no sums yet.
  bool prefetch_near;
};

// Where results go. `past_cache` is as in copy_past_cache, and needs `bytes` to start a cache line.
struct Target {
  uint8_t* bytes;
  bool past_cache = false;
};

// x1, or x1 + x2, which then also goes to `sum` in the same type.
struct Residual {
  aclDataType type;
  const uint8_t *x1, *x2;
  Target sum;
  bool rounds;  // The sum counts as it was stored.
};

// Where a row has the two values of pair i: at i and pairs + i, at 2i and 2i + 1, or both at i.
enum class Pairing { kHalves, kNeighbours, kShared };

// Takes each pair (a, b) to (a * cos - b * sin, b * cos + a * sin), in float32 without fusing.
struct Rotation {
  aclDataType type;
  bool has_float_angles;  // Else cos and sin have the type of x.
  int64_t pairs;
  Pairing of_x, of_angles, of_out;  // Only angles can be shared.
};

// Values beyond the pairs are copied. `out` may be x if both pair alike. Pitches count bytes.
struct RotaryHeads {
  int64_t count, width;
  const uint8_t *x, *cos, *sin;
  uint8_t* out;
  int64_t x_pitch = 0, cos_pitch = 0, sin_pitch = 0, out_pitch = 0;
};

// How many values lie below a pivot, and how many above it.
struct Partition {
  int64_t lower, upper;
};

// How a block's peak magnitude becomes its E8M0 scale, and its values codes.
struct MxRule {
  aclDataType type;
  RoundMode mode;
  int64_t block_size;
  // 0 puts the peak in the type's highest binade. Otherwise the scale is
  // max(peak, least_peak) / divisor, rounded up to a power of two.
  float divisor = 0;
  float least_peak = 0;
  bool raises_subnormals = false;
};

inline constexpr int64_t kMostMxColumns = 2048;

// Rows that make one MX block in each column. Pitches count bytes.
struct MxColumns {
  const uint8_t* x;
  uint8_t *codes, *exponents;
  int64_t rows, columns, x_pitch, codes_pitch;
  int64_t upcoming;  // From these rows to the next block's, for prefetching.
};

struct Kernels {
  // aclnnCast's rules between any two real types. An odd count of nibbles ends in a zero one.
  void (*convert)(aclDataType from_type, const void* from, aclDataType to_type, void* to,
                  int64_t count);
  void (*quantize)(const Quantization& how, const float* values, int64_t count, uint8_t* codes);
  // Returns the largest magnitude in `out`, NaN if there is one.
  float (*swiglu)(const GluRow& row, int64_t count, float* out);
  // The packer's rule: INT32 to INT4, or FLOAT to E2M1.
  void (*pack_nibbles)(aclDataType from_type, const uint8_t* from, int64_t count, uint8_t* to);

  RowExtent (*load_row)(const RowLoad& row, int64_t count, float* out);

  // Gives floats, which may replace FLOAT x or a table. Returns their largest magnitude, or NaN.
  float (*affine)(const Affine& how, int64_t count, void* out);
  // The same from FLOAT or INT8 x to a float type, or from a float type to saturated INT8 codes.
  void (*narrowing_affine)(const Affine& how, int64_t count, aclDataType out_type, Target out);
  void (*add_rows)(const WeightedRows& rows, int64_t count, float* sums);
  // A memcpy that, on x86, neither reads the target's lines first nor keeps them. Other threads see
  // the bytes after the fence that ends a parallel loop.
  void (*copy_past_cache)(const uint8_t* from, int64_t bytes, uint8_t* to);
  // Widens the row into `out`.
  float (*sum_squares)(const Residual& row, int64_t count, float* out);
  // Keeps each column's least and greatest value so far. After a NaN they mean nothing.
  void (*widen_ranges)(const float* values, int64_t count, float* lowest, float* highest);
  // These work in place. In the nearest modes, ties round to even.
  void (*round_to_whole)(RoundMode mode, float* values, int64_t count);
  void (*sigmoid)(float* values, int64_t count);
  void (*softmax)(float* values, int64_t count, float highest);
  void (*widen_int4)(const uint8_t* pairs, int64_t count, uint8_t* out);
  void (*rotate)(const Rotation& how, const RotaryHeads& heads);

  // Each part needs room for all the values, and may replace them.
  Partition (*partition)(const float* values, int64_t count, float pivot, float* lower,
                         float* upper);
  // Of exp(value - highest), which counts as zero below exp(-86).
  double (*sum_exponentials)(const float* values, int64_t count, float highest);
  // Replaces smaller values by -Inf.
  void (*drop_below)(float* values, int64_t count, float least);

  // Blocks that lie along a row.
  void (*mx_quantize)(const MxRule& rule, aclDataType x_type, const uint8_t* x, int64_t count,
                      uint8_t* codes, uint8_t* exponents);
  void (*dual_level_quantize)(const MxRule& rule, aclDataType x_type, const uint8_t* x,
                              const uint8_t* smoothing, int64_t count, uint8_t* codes,
                              float* level0, uint8_t* exponents);
  // Blocks that lie across rows: each row raises its columns' peaks, which then become scales.
  // mx_exponents leaves the scales' inverses in place of the peaks.
  void (*raise_peaks)(aclDataType x_type, const uint8_t* x, int64_t count, float* peaks);
  void (*mx_exponents)(const MxRule& rule, float* peaks, int64_t count, uint8_t* exponents);

  // Does a whole block at once if the case is a common one. If not, it writes no codes.
  bool (*try_mx_columns)(const MxRule& rule, aclDataType x_type, const MxColumns& block);

  MatmulHelpers matmul;
};

}  // namespace fh
