#include "tensor/block.h"

#include <algorithm>
#include <cstring>

namespace fh {
namespace {

// Positions and strides count values.
struct Grid {
  int64_t first, row_stride, column_stride;

  int64_t at(int64_t row, int64_t column) const {
    return first + row * row_stride + column * column_stride;
  }
  // From one row, or column, of nibbles to the next, if each fills whole bytes. Else 0.
  int64_t bytes_to_next(bool column) const {
    const int64_t along = column ? row_stride : column_stride;
    const int64_t across = column ? column_stride : row_stride;
    return along == 1 && (first | across) % 2 == 0 ? across / 2 : 0;
  }
};

// Eight words of eight nibbles.
void transpose_nibbles(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch) {
  uint32_t words[8];
  for (int i = 0; i < 8; ++i) words[i] = load_unaligned<uint32_t>(from + i * from_pitch);
  const auto exchange = [&](int apart, uint32_t mask) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      if ((i & apart) != 0) continue;
      const uint32_t differing = (words[i] >> 4 * apart ^ words[i + apart]) & mask;
      words[i] ^= differing << 4 * apart;
      words[i + apart] ^= differing;
    }
  };
  exchange(4, 0x0000FFFF);
  exchange(2, 0x00FF00FF);
  exchange(1, 0x0F0F0F0F);
  for (int i = 0; i < 8; ++i) store_unaligned(to + i * to_pitch, words[i]);
}

// False, with nothing done, unless one side pairs its nibbles along the rows and the other across.
bool try_transposing_nibbles(int64_t rows, int64_t columns, const uint8_t* from, const Grid& source,
                             uint8_t* to, const Grid& target) {
  const bool by_columns = source.row_stride == 1;
  const int64_t from_pitch = source.bytes_to_next(by_columns),
                to_pitch = target.bytes_to_next(!by_columns);
  if (from_pitch == 0 || to_pitch == 0 || (rows | columns) % 8 != 0) return false;
  for (int64_t column = 0; column < columns; column += 8) {
    for (int64_t row = 0; row < rows; row += 8) {
      transpose_nibbles(from + source.at(row, column) / 2, from_pitch,
                        to + target.at(row, column) / 2, to_pitch);
    }
  }
  return true;
}

template <int64_t kBytes>
void copy_short_rows(int64_t rows, const uint8_t* from, int64_t from_pitch, uint8_t* to,
                     int64_t to_pitch) {
  for (int64_t row = 0; row < rows; ++row)
    std::memcpy(to + row * to_pitch, from + row * from_pitch, kBytes);
}

void copy_grid(int bits, int64_t rows, int64_t columns, const uint8_t* from, const Grid& source,
               uint8_t* to, const Grid& target) {
  const int64_t odd = source.first | source.row_stride | target.first | target.row_stride;
  if (source.column_stride == 1 && target.column_stride == 1 && (bits != 4 || odd % 2 == 0)) {
    // Tile rows are so short that a call per row would cost more than the copy.
    const int64_t size = columns * bits;
    const auto copy = size == 64    ? copy_short_rows<8>
                      : size == 128 ? copy_short_rows<16>
                      : size == 256 ? copy_short_rows<32>
                      : size == 512 ? copy_short_rows<64>
                                    : nullptr;
    if (copy != nullptr) {
      copy(rows, from + source.first * bits / 8, source.row_stride * bits / 8,
           to + target.first * bits / 8, target.row_stride * bits / 8);
      return;
    }
  }
  if (bits == 4 && try_transposing_nibbles(rows, columns, from, source, to, target)) return;
  for (int64_t row = 0; row < rows; ++row) {
    copy_values(bits, columns, from, source.first + row * source.row_stride, source.column_stride,
                to, target.first + row * target.row_stride, target.column_stride);
  }
}

// Calls visit(columns, place in the matrix, place in the dense rows) for each strip's part.
template <typename Visit>
void for_each_strip(const BoundMatrix& matrix, const Block& block, int64_t pitch,
                    const Visit& visit) {
  const Matrix& layout = matrix.layout;
  const int64_t dense_stride = pitch * 8 / layout.bits();
  for (int64_t done = 0; done < block.columns;) {
    const int64_t column = block.column + done;
    int64_t columns = block.columns - done;
    if (layout.strip_width != 0)
      columns = std::min(columns, layout.strip_width - column % layout.strip_width);
    visit(columns,
          Grid{matrix.start + layout.index(block.row, column), layout.row_stride,
               layout.column_stride},
          Grid{done, dense_stride, 1});
    done += columns;
  }
}

}  // namespace

void BoundMatrix::read(const Block& block, uint8_t* dense, int64_t pitch) const {
  for_each_strip(*this, block, pitch, [&](int64_t columns, const Grid& stored, const Grid& plain) {
    copy_grid(layout.bits(), block.rows, columns, base, stored, dense, plain);
  });
}

void BoundMatrix::write(const Block& block, const uint8_t* dense, int64_t pitch) const {
  for_each_strip(*this, block, pitch, [&](int64_t columns, const Grid& stored, const Grid& plain) {
    copy_grid(layout.bits(), block.rows, columns, dense, plain, base, stored);
  });
}

}  // namespace fh
