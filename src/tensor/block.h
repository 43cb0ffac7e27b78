// Moves a rectangle of a matrix in any layout to or from dense rows.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace fh {

struct Block {
  int64_t row, column, rows, columns;
};

// One matrix of a stack, in the caller's memory.
struct BoundMatrix {
  const Matrix& layout;
  uint8_t* base;
  int64_t start;

  BoundMatrix(const Matrix& matrix, const Addresses& memory, int64_t batch_offset = 0)
      : layout(matrix), base(memory[matrix.slot]), start(matrix.offset + batch_offset) {}

  uint8_t* address(int64_t row, int64_t column) const {
    return base + ((start + layout.index(row, column)) * layout.bits() >> 3);
  }

  // `pitch` is the bytes from one dense row to the next.
  void read(const Block& block, uint8_t* dense, int64_t pitch) const;
  void write(const Block& block, const uint8_t* dense, int64_t pitch) const;
};

}  // namespace fh
