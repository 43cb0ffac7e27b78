// Reads a cell of the weight, in either orientation, as quads: 32-bit lanes that each hold four
// codes of one column, a byte apiece. A block is eight quads.
//
// 8-bit codes keep their order along K. Nibbles come in quad order, k = 0 2 4 6, 1 3 5 7, 8 10 ...,
// which is how masking splits a word; products put the activations in the same order.
//
// Local arrays of vectors are not const in these kernels: g++ 12 would keep them on the stack.
#pragma once

#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kQuadsPerBlock = kBlock / 4;
inline constexpr int kRunVectors = kRunBytes / kLanes;

// Walks kLanes columns of a K-contiguous cell, 16 bytes at a time and one step ahead: a core's
// window is too short to overlap the loads and shuffles with the arithmetic by itself.
// kPitch is the row pitch where that is known, as in NZ, which frees the address registers.
template <int64_t kPitch = 0, typename Use>
HWY_INLINE void for_each_piece(const Cell& cell, int64_t column, int64_t pieces, const Use& use) {
  const int64_t pitch = kPitch != 0 ? kPitch : cell.row_pitch;
  const uint8_t* from = cell.codes + column * pitch;
  int64_t step = 16;
  auto words = transpose_words(from, pitch);
  for (int64_t piece = 0; piece < pieces - 1; ++piece) {
    from += step;
    step = cell.run_pitch - step;
    auto next = transpose_words(from, pitch);
    use(piece, words);
    words = next;
  }
  use(pieces - 1, words);
}

using RunWords = std::array<Ints, kRunVectors>;

// One 32-byte run of each of four rows. Word b, counted through the vectors, has their bytes b.
template <int64_t kVectorLanes = kLanes>
HWY_INLINE RunWords interleave_runs(const uint8_t* from, int64_t pitch) {
  const hn::CappedTag<int32_t, std::min<int64_t>(kVectorLanes, 8)> tag;
  const auto words = [&](const uint8_t* start) {
    return interleave_four<uint8_t, uint16_t>(load(tag, start), load(tag, start + pitch),
                                              load(tag, start + 2 * pitch),
                                              load(tag, start + 3 * pitch));
  };
  auto w = words(from);
  if constexpr (kVectorLanes == 4) {
    auto rest = words(from + 16);
    return {w[0], w[1], w[2], w[3], rest[0], rest[1], rest[2], rest[3]};
  } else if constexpr (kVectorLanes == 8) {
    return {hn::ConcatLowerLower(tag, w[1], w[0]), hn::ConcatLowerLower(tag, w[3], w[2]),
            hn::ConcatUpperUpper(tag, w[1], w[0]), hn::ConcatUpperUpper(tag, w[3], w[2])};
  } else {
    return {hn::Combine(kInts, hn::ConcatLowerLower(tag, w[3], w[2]),
                        hn::ConcatLowerLower(tag, w[1], w[0])),
            hn::Combine(kInts, hn::ConcatUpperUpper(tag, w[3], w[2]),
                        hn::ConcatUpperUpper(tag, w[1], w[0]))};
  }
}

// Writes quads[quad][kWidth] for the columns from `first` of a K-contiguous cell.
template <int kWidth>
FOOTHILL_KERNEL void unpack_columns(const Cell cell, int64_t first, const ByteTable& nibble_bytes,
                                    int32_t* quads) {
  const Bytes table = load_table(nibble_bytes);
  const bool nibbles = is_nibble(cell.type);
  for (int column = 0; column < kWidth; column += kLanes) {
    for (int64_t piece = 0; piece < cell.blocks * (nibbles ? 1 : 2); ++piece) {
      auto words = transpose_words(cell.address(first + column, piece * 16), cell.row_pitch);
      int32_t* to = quads + piece * (nibbles ? 8 : 4) * kWidth + column;
      if (nibbles) {
        unrolled<4>([&](auto w) {
          store(look_up(table, low_nibbles(words[w])), to + 2 * w * kWidth);
          store(look_up(table, high_nibbles(words[w])), to + (2 * w + 1) * kWidth);
        });
      } else {
        unrolled<4>([&](auto w) { store(words[w], to + w * kWidth); });
      }
    }
  }
}

// Writes quads[panel][quad][kWidth] for all of an N-contiguous cell.
template <int kWidth>
FOOTHILL_KERNEL void unpack_rows(const Cell cell, const ByteTable& nibble_bytes, int32_t* quads) {
  const Bytes table = load_table(nibble_bytes);
  const bool nibbles = is_nibble(cell.type);
  const int64_t depth = cell.blocks * kQuadsPerBlock;
  for (int64_t quad = 0; quad < depth; ++quad) {
    const auto put = [&](int column, Ints v) {
      store(v, quads + (column / kWidth * depth + quad) * kWidth + column % kWidth);
    };
    if (nibbles) {
      // Each byte still holds two columns.
      auto words = interleave_runs(cell.codes + ((quad >> 1) * 8 + (quad & 1)) * cell.row_pitch,
                                   2 * cell.row_pitch);
      unrolled<kRunVectors>([&](auto v) {
        const auto columns =
            zip(look_up(table, low_nibbles(words[v])), look_up(table, high_nibbles(words[v])));
        put(2 * v * kLanes, columns[0]);
        put((2 * v + 1) * kLanes, columns[1]);
      });
    } else {
      unrolled<2>([&](auto run) {
        auto words = interleave_runs(cell.address(quad * 4, run * kRunBytes), cell.row_pitch);
        unrolled<kRunVectors>([&](auto v) { put(run * kRunBytes + v * kLanes, words[v]); });
      });
    }
  }
}

inline constexpr int64_t kQuadsBytes = kMaxCellBlocks * kBlock * kCellWidth;

// Calls use(first column, quads[quad][kWidth]) for each panel of kWidth columns. Nibbles are
// replaced by their entries in the table. Takes the first kQuadsBytes of the scratch.
template <int kWidth, typename Use>
HWY_INLINE void for_each_panel(const Multiplication& job, const ByteTable& nibble_bytes,
                               const Use& use) {
  const Cell& cell = job.cell;
  auto* quads = reinterpret_cast<int32_t*>(job.scratch);
  if (!cell.k_contiguous) unpack_rows<kWidth>(cell, nibble_bytes, quads);
  for (int64_t column = 0; column < kCellWidth; column += kWidth) {
    if (cell.k_contiguous) unpack_columns<kWidth>(cell, column, nibble_bytes, quads);
    use(column, quads + (cell.k_contiguous ? 0 : column * cell.blocks * kQuadsPerBlock));
  }
}

// One block of 16-bit activations, in the order of the weight's quads.
HWY_INLINE void order_like_weight(const ActivationRun& run, int64_t block, uint8_t* to) {
  alignas(16) static constexpr ByteTable kQuadOrder = {0, 1, 4, 5, 8,  9,  12, 13,
                                                       2, 3, 6, 7, 10, 11, 14, 15};
  for (int64_t byte = 0; byte < kBlock * 2; byte += sizeof(Bytes)) {
    const Bytes values = load(kBytes, run.values + block * kBlock * 2 + byte);
    store(
        is_nibble(run.weight_type) ? hn::TableLookupBytes(values, load_table(kQuadOrder)) : values,
        to + byte);
  }
}

// The same, widened.
HWY_INLINE void widen_like_weight(const ActivationRun& run, int64_t block, void* floats) {
  alignas(kCacheLine) uint8_t ordered[kBlock * 2];
  order_like_weight(run, block, ordered);
  for (int64_t i = 0; i < kBlock; i += kLanes) {
    store_floats<ACL_FLOAT>(run.type == ACL_BF16 ? load_floats<ACL_BF16>(ordered, i)
                                                 : load_floats<ACL_FLOAT16>(ordered, i),
                            floats, i);
  }
}

}  // namespace fh::FOOTHILL_ISA
