// Fetches what a cell needs from the caller's tensors: in place where the layout allows it, and
// through a padded copy at ragged edges, for narrow tiles and for arbitrary strides.
#pragma once

#include <cstdint>

#include "kernels/kernels.h"
#include "ops/matmul/driver/problem.h"
#include "tensor/block.h"

namespace fh {

// A rectangle of the weight, as K and N see it.
struct Region {
  int64_t k, depth, n, width;
};

// Where a matrix of a stack starts.
inline int64_t start_of(const Matrix& stack, int64_t index) {
  return stack.batch_strides.empty() ? 0 : index * stack.batch_strides[0];
}

class WeightSource {
 public:
  // For the deepest cell, of 16-bit values.
  static constexpr int64_t kSpareBytes = kDeepCellBlocks * kBlock * kCellWidth * 2;

  WeightSource(const BoundMatrix& weight, bool widens);

  // Sets the cell's codes, pitches and blocks.
  void locate(const Kernels& kernels, const Region& region, uint8_t* spare, Cell& cell) const;
  const uint8_t* address(const Region& region) const;
  Prefetcher prefetcher(const Region& region, bool near, bool across_pages) const;

 private:
  Block stored(const Region& region) const;

  BoundMatrix weight_;
  int bits_;
  bool widens_, byte_rows_, has_runs_;
};

class ScaleSource {
 public:
  ScaleSource(const ScaleTable& table, const Addresses& memory, int64_t batch_offset = 0);

  // The table's part for one expert.
  static ScaleSource of_expert(const ScaleTable& table, const Addresses& memory, int64_t expert) {
    return {table, memory, start_of(table, expert)};
  }

  // Returns `out`, filled with groups x 64 floats, or null for an absent table.
  const float* load(const Kernels& kernels, int64_t first_group, int64_t groups, int64_t column,
                    float* out) const;
  const int32_t* load_integers(int64_t column, int32_t* out) const;
  // The offsets that 64-bit scales carry beside the scale.
  void load_folded_offsets(int64_t column, float* out) const;
  const uint8_t* address(int64_t group, int64_t column) const;
  // Empty when loading group `loaded` of these columns has already brought them in.
  Prefetcher prefetcher(int64_t loaded, int64_t first_group, int64_t groups, int64_t column,
                        int64_t columns) const;

 private:
  const ScaleTable& table_;
  const uint8_t* data_ = nullptr;
  int64_t element_bytes_;
};

}  // namespace fh
