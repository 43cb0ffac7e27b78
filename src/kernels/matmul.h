// The contract between the matmul driver and its kernels.
//
// The driver walks the weight in cells of 64 columns by a few blocks of 32 along K. A Product
// multiplies a cell with activation rows that it prepared itself, and adds to their running sums.
// Some instead sweep all of K for many columns at once, where the operands allow it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "acl/acl_base.h"
#include "base/integer.h"
#include "numeric/dtype.h"

namespace fh {

inline constexpr int64_t kCellWidth = 64;
inline constexpr int64_t kMaxCellBlocks = 16;
// A product that reads no table of scales may ask for cells of up to this many blocks.
inline constexpr int64_t kDeepCellBlocks = 64;
inline constexpr int64_t kMostSweepBlocks = 1024;
inline constexpr int64_t kMostBlockRows = 264;  // That meet a cell at once.
inline constexpr int64_t kRunBytes = 32;

// Products tell these apart by size, and the two 4-bit weights by asking for one of them.
inline constexpr TypeSet kActivationTypes{kFloatTypes, ACL_INT8, kFp8Types, ACL_FLOAT4_E2M1};
inline constexpr TypeSet kWeightTypes{kFloatTypes, ACL_INT8, kByteFloats, ACL_INT4,
                                      ACL_FLOAT4_E2M1};
inline constexpr TypeSet kScaleTypes{kHalfTypes, ACL_FLOAT8_E8M0, ACL_FLOAT, ACL_UINT64};
inline constexpr TypeSet kResultTypes{kFloatTypes, ACL_INT8, ACL_INT32};

inline constexpr int64_t kProductScratchBytes = 80 << 10;

// `near` asks for the first-level cache, not the second.
[[gnu::always_inline]] inline void prefetch(const void* line, bool near) {
  near ? __builtin_prefetch(line, 0, 3) : __builtin_prefetch(line, 0, 2);
}

// Walks a rectangle of memory in address order, asking the cache for it a line at a time.
// Kernels advance it as they compute, so that the next cells arrive without a burst.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const uint8_t* start, int64_t row_bytes, int64_t pitch, int64_t rows,
             bool near = false)
      : next_(start),
        row_end_(start + (pitch == row_bytes ? rows : 1) * row_bytes),
        pitch_(pitch),
        row_bytes_(row_bytes),
        rows_left_(pitch == row_bytes ? 0 : rows - 1),
        near_(near) {}

  // Asks for kLines more, even if the row ends before them.
  template <int64_t kLines = 1>
  [[gnu::always_inline]] void advance() {
    if (next_ >= row_end_) [[unlikely]] {
      if (rows_left_ <= 0) return;
      --rows_left_;
      row_end_ += pitch_;
      next_ = row_end_ - row_bytes_;
    }
    if (near_) {
      for (int64_t line = 0; line < kLines; ++line) prefetch(next_ + line * kCacheLine, true);
    } else {
      for (int64_t line = 0; line < kLines; ++line) prefetch(next_ + line * kCacheLine, false);
    }
    next_ += kLines * kCacheLine;
  }
  [[gnu::always_inline]] void advance(int64_t lines) {
    for (; lines > 0 && (next_ < row_end_ || rows_left_ > 0); --lines) advance();
  }
  int64_t lines() const {
    return rows_left_ * ceil_div(row_bytes_, kCacheLine) +
           ceil_div(std::max<int64_t>(row_end_ - next_, 0), kCacheLine);
  }

 private:
  const uint8_t *next_ = nullptr, *row_end_ = nullptr;
  int64_t pitch_ = 0, row_bytes_ = 0, rows_left_ = 0;
  bool near_ = false;
};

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
  const uint8_t* exponents;  // One E8M0 byte for each block, in the MX products.
  float outer_scale;
  aclDataType weight_type;
};

struct Multiplication {
  const Cell& cell;
  const uint8_t* prepared;
  int64_t prepared_pitch, rows;
  float* sums;       // rows x 64.
  uint8_t* scratch;  // kProductScratchBytes. It, `sums` and the cell's tables are cache-aligned.
  Prefetcher& prefetcher;
};

// Whole cells across all of K, read in place with their scales, which are stored the same way
// round.
struct Sweep {
  aclDataType type, scale_type;
  const uint8_t *codes, *scales, *offsets;  // Offsets are laid out as scales. Both may be null.
  int64_t pitch, scale_pitch;               // Bytes from one stored row, or NZ strip, to the next.
  int64_t width, blocks, group_blocks;
  const uint8_t* prepared;
  int64_t prepared_pitch, rows;
  float* sums;  // For each 64 columns, rows x 64 zeros.
  bool prefetch_near;

  float* sums_at(int64_t row, int64_t column) const {
    return sums + (column / kCellWidth * rows + row) * kCellWidth + column % kCellWidth;
  }
};

// As they are stored. The types are undefined if the matmul cannot be swept.
struct SweepOperands {
  aclDataType x = ACL_DT_UNDEFINED, scales = ACL_DT_UNDEFINED;
  bool nz = false;  // N-contiguous, in strips of kRunBytes.
  int64_t depth = 0;

  bool operator==(const SweepOperands&) const = default;
};

// What a product has to know to say whether it takes a matmul.
struct Operands {
  aclDataType x, weight;
  bool k_contiguous, offsets;
  SweepOperands sweep;
};

struct Product {
  const char* name;  // What foothillGetKernelName reports, so a released one stays.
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

struct MatmulKernels {
  // Joins four strips of 8-byte rows, `strip_pitch` apart, into an even number of 32-byte rows.
  void (*join_strips)(const uint8_t* from, int64_t strip_pitch, int64_t rows, uint8_t* to);
  // Fills groups x 64 floats, repeating the last column where there are fewer.
  void (*load_scales)(const ScaleWindow& window, float* out);
  // Writes 64 values of each row.
  void (*finish)(const Epilogue& epilogue, const float* sums, int64_t rows, uint8_t* out,
                 int64_t pitch);
};

}  // namespace fh
