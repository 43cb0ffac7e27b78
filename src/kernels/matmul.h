// The contract between the matmul driver and its kernels.
//
// The driver walks the weight in cells of 64 columns by a few blocks of 32 along K. A kernel
// multiplies a cell with activation rows that it prepared itself, and adds to their running sums.
// Some instead sweep all of K for many columns at once, where the operands allow it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "acl/acl_base.h"
#include "base/integer.h"
#include "kernels/hosts.h"
#include "kernels/prefetcher.h"
#include "numeric/dtype.h"

namespace fh {

inline constexpr int64_t kCellWidth = 64;
inline constexpr int64_t kMaxCellBlocks = 16;
// A kernel that reads no table of scales may ask for cells of up to this many blocks.
inline constexpr int64_t kDeepCellBlocks = 64;
inline constexpr int64_t kMostSweepBlocks = 1024;
inline constexpr int64_t kMostBlockRows = 264;  // That meet a cell at once.
inline constexpr int64_t kRunBytes = 32;
// For Fetching::kInStreams: how many there are, and how many bytes ahead each is prefetched.
inline constexpr int64_t kStreams = 4, kStreamLead = 1024;

// Kernels tell these apart by size, and the two 4-bit weights by asking for one of them.
inline constexpr TypeSet kActivationTypes{kFloatTypes, ACL_INT8, kFp8Types, ACL_FLOAT4_E2M1};
inline constexpr TypeSet kWeightTypes{kFloatTypes, ACL_INT8, kByteFloats, ACL_INT4,
                                      ACL_FLOAT4_E2M1};
inline constexpr TypeSet kScaleTypes{kHalfTypes, ACL_FLOAT8_E8M0, ACL_FLOAT, ACL_UINT64};
inline constexpr TypeSet kResultTypes{kFloatTypes, ACL_INT8, ACL_INT32};

inline constexpr int64_t kKernelScratchBytes = 96 << 10;

// Byte b of stored row r lies at codes + r * row_pitch + b / 32 * run_pitch + b % 32.
// Cells are always whole: the driver pads ragged ones with code 0, which is 0 in every format.
struct Cell {
  aclDataType type;
  bool k_contiguous;  // A stored row is one column of the weight, not one k.
  const uint8_t* codes;
  int64_t row_pitch, run_pitch;
  int64_t blocks;

  // Rows of 64 floats, one for each group of K that the cell touches.
  const float* scales;
  const float* offsets;  // Added to the codes' values; may be null.
  const uint8_t* group_of_block;
  const float* outer_scales;  // The level-0 scales of the 64 columns; may be null.

  // Where a block's row starts in `scales` and `offsets`.
  int64_t table_row(int64_t block) const { return group_of_block[block] * kCellWidth; }
  const uint8_t* address(int64_t row, int64_t byte) const {
    return codes + row * row_pitch + (byte >> 5) * run_pitch + (byte & (kRunBytes - 1));
  }
};

// The part of one row of activations that meets one cell.
struct ActivationRun {
  aclDataType type;
  const uint8_t* values;  // Padded with code 0 to whole blocks.
  int64_t blocks;
  const uint8_t* exponents;   // One E8M0 byte for each block, in the MX kernels.
  const float* outer_scales;  // One for each kLevel0Size values, in the MX kernels.
  aclDataType weight_type;
};

struct Multiplication {
  const Cell& cell;
  const uint8_t* prepared;
  int64_t prepared_pitch, rows;
  float* sums;       // rows x 64.
  uint8_t* scratch;  // kKernelScratchBytes. It, `sums` and the cell's tables are cache-aligned.
  Prefetcher& prefetcher;
};

// Whole cells across all of K, read in place with their scales, which are stored the same way
// round.
struct Sweep {
  aclDataType type, scale_type;
  const uint8_t *codes, *scales, *offsets;  // Offsets are laid out as scales. Both may be null.
  int64_t pitch, scale_pitch;               // Bytes from one stored row, or NZ strip, to the next.
  const uint8_t* outer_scales;              // A row of floats for each level-0 group; may be null.
  int64_t outer_pitch;
  int64_t width, blocks, group_blocks;
  const uint8_t* prepared;
  int64_t prepared_pitch, rows;
  float* sums;  // For each 64 columns, rows x 64 zeros.
  bool nz, prefetch_near;
  Fetching fetching;

  float* sums_at(int64_t row, int64_t column) const {
    return sums + (column / kCellWidth * rows + row) * kCellWidth + column % kCellWidth;
  }
  // The weight has `runs` rows or strips.
  bool fetches_across_pages(int64_t run_bytes, int64_t runs) const {
    return fetching == Fetching::kAcrossPages && Prefetcher::fills_windows(run_bytes, pitch, runs);
  }
  // For all of them, and already `lead` bytes ahead.
  [[gnu::always_inline]] Prefetcher prefetcher(int64_t run_bytes, int64_t runs,
                                               int64_t lead) const {
    Prefetcher weights = fetches_across_pages(run_bytes, runs)
                             ? Prefetcher::ahead_across_pages(codes, runs * pitch)
                             : Prefetcher(codes, run_bytes, pitch, runs, prefetch_near);
    weights.advance(lead / kCacheLine);
    return weights;
  }
  [[gnu::always_inline]] Prefetcher strip_prefetcher(int64_t strips) const {
    return prefetcher(blocks * kBlock * kRunBytes, strips, 8192);
  }
};

// As they are stored. The types are undefined if the matmul cannot be swept.
struct SweepOperands {
  aclDataType x = ACL_DT_UNDEFINED, scales = ACL_DT_UNDEFINED;
  bool nz = false;  // In strips of kRunBytes. Only such a weight may have level-0 scales.
  int64_t depth = 0;

  bool operator==(const SweepOperands&) const = default;
};

// What a kernel has to know to say whether it takes a matmul. INT8 x with an INT4 weight is W4A8,
// which multiplies x - 8.
struct Operands {
  aclDataType x, weight;
  bool k_contiguous, offsets;
  SweepOperands sweep;

  bool can_sweep() const { return sweep.x == x; }
  bool can_sweep_strips_of_columns() const { return can_sweep() && sweep.nz && !k_contiguous; }
};

// Each file in matmul/ that tiers.cmake lists defines one, under the file's name.
struct MatmulKernel {
  bool (*takes)(const Operands& operands);
  int64_t max_blocks;
  // A prepared row takes header_bytes + blocks * block_bytes.
  int64_t header_bytes, block_bytes;
  void (*prepare)(const ActivationRun& run, uint8_t* prepared);
  // One of the two.
  void (*multiply)(const Multiplication& job);
  void (*sweep)(const Sweep& job);
};

// A cell's share of a table of scales or offsets. Strides count elements.
struct ScaleWindow {
  aclDataType type;     // One of kScaleTypes; UINT64 holds a QuantParam.
  const uint8_t* data;  // Group 0 of the cell's first column.
  int64_t group_stride, pair_stride, column_stride;  // MX tables keep their groups in pairs.
  int64_t first_group, groups, total_groups, columns;

  int64_t offset_of(int64_t group) const {
    return (group >> 1) * pair_stride + (group & 1) * group_stride;
  }
  bool has_adjacent_groups() const { return group_stride == 1 && pair_stride == 2; }
};

// out = (sum + integer_bias) * column_scale * row_scale + bias, skipping null tables. For INT8 that
// is then times quant_scale plus quant_offset, and INT32 stops after the integer bias.
struct Epilogue {
  aclDataType type;
  bool integer_sums;
  const int32_t* integer_bias;
  const float *column_scales, *row_scales, *bias, *quant_scale, *quant_offset;
};

struct MatmulHelpers {
  // Joins four strips of 8-byte rows, `strip_pitch` apart, into an even number of 32-byte rows.
  void (*join_strips)(const uint8_t* from, int64_t strip_pitch, int64_t rows, uint8_t* to);
  // Fills groups x 64 floats, repeating the last column where there are fewer.
  void (*load_scales)(const ScaleWindow& window, float* out);
  // Writes 64 values of each row.
  void (*finish)(const Epilogue& epilogue, const float* sums, int64_t rows, uint8_t* out,
                 int64_t pitch);
};

}  // namespace fh
