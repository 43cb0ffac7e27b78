// The attention kernels of one vector width. They take a few keys at a time, and keep a running
// softmax for each query row, so that no score outlives its step.
#pragma once

#include <cstdint>

#include "acl/acl_base.h"

namespace fh {

inline constexpr int64_t kStepKeys = 64, kMostQueryRows = 64;
// The widest vector. Rows of floats are padded to a multiple of it.
inline constexpr int64_t kColumnGroup = 16;
// Between the rows of a panel. An odd number of cache lines spreads them over the cache's sets.
inline constexpr int64_t kPanelPitch = kMostQueryRows + kColumnGroup;

using RowPointers = const uint8_t* const*;

enum class Combining { kStore, kAdd, kMultiply, kHideWhereNonZero };

// The same columns of some rows, as floats. A hidden value is -Inf.
struct Widening {
  aclDataType type;  // FLOAT, FLOAT16, BFLOAT16 or INT8.
  RowPointers rows;
  RowPointers upcoming;  // As many rows to prefetch, or null.
  int64_t offset, count, columns;
  bool repeats;  // One value serves all of a row's columns.
  Combining combining;
};

// The running softmax of some query rows. `sums` and `totals` are weighted by exp(score - peak).
// It starts as zeros, with the lowest finite peaks.
struct Softmax {
  int64_t rows, width, value_width;
  const float* queries;  // Already scaled.
  float *sums, *peaks, *totals;
};

inline constexpr int64_t kRowsInRun = 4;

// The kStepKeys rows of a step. Those past its count repeat a row that may be read.
struct StepRows {
  aclDataType type;  // As in Widening.
  RowPointers rows;
  int64_t offset;         // Of the head, in each row.
  const int64_t* groups;  // Where each group of columns starts from there.
  // As many bytes to prefetch, in runs as long as kRowsInRun rows.
  RowPointers upcoming;
};

// For a few query rows. Both widths are multiples of kColumnGroup, and are the rows' pitches.
struct DirectStep {
  StepRows keys, values;
  int64_t count;
  const float*
      bias;  // [rows, kStepKeys] or null. It is added to the scores, but -Inf replaces one.
  bool prefetch_near;  // Into the first-level cache.
};

// For a multiple of kColumnGroup query rows, which lie across the lanes: the queries, the sums and
// the bias are transposed, with kPanelPitch.
struct PanelStep {
  const float *keys, *values;
  int64_t key_pitch, value_pitch, count;
  const float* bias;
};

struct AttentionKernels {
  void (*widen)(const Widening& from, float* to, int64_t pitch);
  // Both sizes are multiples of kColumnGroup.
  void (*transpose)(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                    int64_t to_pitch);
  void (*attend_directly)(const Softmax& softmax, const DirectStep& step);
  void (*attend_in_panels)(const Softmax& softmax, const PanelStep& step);
  // For a panel of kStepKeys keys, which lie across the lanes: adds weight * relu(query . key) for
  // each of the heads.
  void (*add_index_scores)(const float* queries, const float* weights, int64_t heads, int64_t width,
                           const float* panel, float* scores);
};

}  // namespace fh
