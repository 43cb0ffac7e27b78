// Reads a cell of the weight, in either orientation, as quads: 32-bit lanes that each hold four
// codes of one column, a byte apiece. A block is eight quads.
//
// 8-bit codes keep their order along K. Nibbles come in quad order, k = 0 2 4 6, 1 3 5 7, 8 10 ...,
// which is how masking splits a word; kernels put the activations in the same order.
//
// Local arrays of vectors are not const in these kernels: g++ 12 would keep them on the stack.
#pragma once

#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kQuadsPerBlock = kBlock / 4;
inline constexpr int kRunVectors = kRunBytes / kLanes;

// A vector of one stored row's bytes. One that is wider than a run goes on at `next_run` from it.
template <int64_t kVectorLanes = kLanes>
HWY_INLINE Ints load_runs(const uint8_t* from, int64_t next_run) {
  const hn::CappedTag<int32_t, std::min<int64_t>(kVectorLanes, 8)> tag;
  if constexpr (kVectorLanes <= 8) {
    return load(tag, from);
  } else {
    return hn::Combine(kInts, load(tag, from + next_run), load(tag, from));
  }
}

#if defined(__AVX512F__)

// As transpose_words(), for both pieces of a run: it takes half the loads, and in NZ a quarter.
HWY_INLINE void transpose_run(const uint8_t* from, int64_t pitch, Four& first, Four& second) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<int32_t, 2 * kLanes> order{};
    for (int i = 0; i < 2 * kLanes; ++i)
      order[i] = i / 16 * 4 + i / 8 % 2 * 16 + i % 2 * 8 + i % 8 / 2;
    return order;
  }();
  std::array<Ints, 8> rows;
  if (pitch == kRunBytes) {
    unrolled<8>([&](auto i) { rows[i] = load(kInts, from + 2 * i * kRunBytes); });
  } else {
    unrolled<8>([&](auto i) {
      rows[i] = load_runs(from, pitch);
      from = opaque(from + 2 * pitch);
    });
  }
  Four low = interleave_four<uint32_t, uint64_t>(rows[0], rows[1], rows[2], rows[3]);
  Four high = interleave_four<uint32_t, uint64_t>(rows[4], rows[5], rows[6], rows[7]);
  unrolled<4>([&](auto w) {
    first[w] = permute_words(low[w], high[w], load(kInts, kOrder.data()));
    second[w] = permute_words(low[w], high[w], load(kInts, kOrder.data() + kLanes));
  });
}

// Walks kLanes columns of a K-contiguous cell, 16 bytes at a time.
template <typename Use>
HWY_INLINE void for_each_piece(const Cell& cell, int64_t column, int64_t pieces, const Use& use) {
  const uint8_t* from = cell.codes + column * cell.row_pitch;
  Four words, next{};
  for (int64_t piece = 0; piece < pieces; ++piece) {
    if (piece % 2 != 0) {
      words = next;
      from += cell.run_pitch;
    } else if (HWY_LIKELY(piece + 1 < pieces)) {
      transpose_run(from, cell.row_pitch, words, next);
    } else {
      words = transpose_words(opaque(from), cell.row_pitch);
    }
    use(piece, words);
  }
}

#else

// Walks kLanes columns of a K-contiguous cell, 16 bytes at a time and one step ahead: a core's
// window is too short to overlap the loads and shuffles with the arithmetic by itself.
template <typename Use>
HWY_INLINE void for_each_piece(const Cell& cell, int64_t column, int64_t pieces, const Use& use) {
  const int64_t pitch = cell.row_pitch;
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

#endif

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

// Four vectors of columns of an N-contiguous cell of bytes, from four rows.
HWY_INLINE Four quads_of_rows(const Cell& cell, const uint8_t* from) {
  // Interleaving stays within pieces, so each first gets the words that it will need.
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int lane = 0; lane < kLanes; ++lane) order[lane] = lane % 4 * (kLanes / 4) + lane / 4;
    return order;
  }();
  const auto row = [&](int k) {
    const Ints words = load_runs(from + k * cell.row_pitch, cell.run_pitch);
    if constexpr (kLanes == 4) return words;
    return hn::TableLookupLanes(words, hn::SetTableIndices(kInts, kOrder.data()));
  };
  return interleave_four<uint8_t, uint16_t>(row(0), row(1), row(2), row(3));
}

// Writes quads[quad][kWidth] for the columns from `first` of a K-contiguous cell.
template <int kWidth>
FOOTHILL_KERNEL void unpack_columns(const Cell cell, int64_t first, const ByteTable& nibble_bytes,
                                    int32_t* quads, Prefetcher& fetching) {
  const Bytes table = load_table(nibble_bytes);
  const bool nibbles = is_nibble(cell.type);
  Prefetcher prefetcher = fetching;
  for (int column = 0; column < kWidth; column += kLanes) {
    int32_t* to = quads + column;
    if (nibbles) {
      for_each_piece(cell, first + column, cell.blocks, [&](int64_t /*piece*/, Four& words) {
        prefetcher.advance();
        unrolled<4>([&](auto w) {
          store(look_up(table, low_nibbles(words[w])), to + 2 * w * kWidth);
          store(look_up(table, high_nibbles(words[w])), to + (2 * w + 1) * kWidth);
        });
        to += 8 * kWidth;
      });
    } else {
      for_each_piece(cell, first + column, 2 * cell.blocks, [&](int64_t /*piece*/, Four& words) {
        prefetcher.advance();
        unrolled<4>([&](auto w) { store(words[w], to + w * kWidth); });
        to += 4 * kWidth;
      });
    }
  }
  fetching = prefetcher;
}

// Writes quads[panel][quad][kWidth] for all of an N-contiguous cell.
template <int kWidth>
FOOTHILL_KERNEL void unpack_rows(const Cell cell, const ByteTable& nibble_bytes, int32_t* quads,
                                 Prefetcher& fetching) {
  const Bytes table = load_table(nibble_bytes);
  const bool nibbles = is_nibble(cell.type);
  Prefetcher prefetcher = fetching;
  const int64_t depth = cell.blocks * kQuadsPerBlock;
  for (int64_t quad = 0; quad < depth; ++quad) {
    prefetcher.advance();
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
      unrolled<kCellWidth / kLanes / 4>([&](auto part) {
        Four columns = quads_of_rows(cell, cell.address(quad * 4, part * 4 * kLanes));
        unrolled<4>([&](auto v) { put((part * 4 + v) * kLanes, columns[v]); });
      });
    }
  }
  fetching = prefetcher;
}

inline constexpr int64_t kQuadsBytes = kMaxCellBlocks * kBlock * kCellWidth;

// Calls use(first column, quads[quad][kWidth]) for each panel of kWidth columns. Nibbles are
// replaced by their entries in the table. Takes the first kQuadsBytes of the scratch.
template <int kWidth, typename Use>
HWY_INLINE void for_each_panel(const Multiplication& job, const ByteTable& nibble_bytes,
                               const Use& use) {
  const Cell& cell = job.cell;
  auto* quads = reinterpret_cast<int32_t*>(job.scratch);
  if (!cell.k_contiguous) unpack_rows<kWidth>(cell, nibble_bytes, quads, job.prefetcher);
  for (int64_t column = 0; column < kCellWidth; column += kWidth) {
    if (cell.k_contiguous)
      unpack_columns<kWidth>(cell, column, nibble_bytes, quads, job.prefetcher);
    use(column, quads + (cell.k_contiguous ? 0 : column * cell.blocks * kQuadsPerBlock));
  }
}

// Subnormal values count as zero, since some processors take a hundred times longer over them.
HWY_INLINE Floats load_activations(aclDataType type, const uint8_t* values, int64_t first) {
  if (type == ACL_FLOAT16) return load_floats<ACL_FLOAT16>(values, first);
  const Floats v = load_floats<ACL_BF16>(values, first);
  return as_floats(hn::IfThenElseZero(hn::Gt(magnitude_bits(v), splat(0x007FFFFF)), as_ints(v)));
}

}  // namespace fh::FOOTHILL_ISA
