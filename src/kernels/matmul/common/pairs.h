// Reads a cell of nibbles, in either orientation, as pairs: 32-bit lanes that each hold two 16-bit
// values of one column. In each eight the pairs are k = 0 4, 1 5, 2 6, 3 7, which is how shifting
// splits a word; kernels put the activations in the same order.
#pragma once

#include "kernels/matmul/common/decoders.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kPairsPerBlock = kBlock / 2;

HWY_INLINE Bytes in_pair_order(Bytes halves) {
  alignas(16) static constexpr ByteTable kOrder = {0, 1, 8,  9,  2, 3, 10, 11,
                                                   4, 5, 12, 13, 6, 7, 14, 15};
  return hn::TableLookupBytes(halves, load_table(kOrder));
}

template <int kBits>
HWY_INLINE Ints shift_halves(Ints v) {
  return as_ints(hn::ShiftRight<kBits>(hn::BitCast(hn::ScalableTag<uint16_t>(), v)));
}

// In an N-contiguous cell a word takes 16 bits, four columns, from each of two rows. Plane j of a
// vector of words has nibble j of each half. Transposing four planes puts the columns in order
// within each 16-byte piece: piece p of result j then starts at column_of(v, j) + p *
// kPieceColumns.
inline constexpr int kRowVectors = kCellVectors / 4;

#if defined(__AVX512BW__)

inline constexpr int64_t kPieceColumns = 4;
constexpr int column_of(int /*v*/, int j) { return 16 * j; }

HWY_INLINE Ints pair_halves(Ints rows) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<uint16_t, 32> order{};
    for (int i = 0; i < 32; ++i) order[i] = i % 2 * 16 + i / 2 % 4 * 4 + i / 8;
    return order;
  }();
  return permute_shorts(rows, load(kInts, kOrder.data()));
}

HWY_INLINE std::array<Ints, 1> pair_rows(const uint8_t* first, const uint8_t* second) {
  const hn::Full256<int32_t> half;
  return {pair_halves(hn::Combine(kInts, load(half, second), load(half, first)))};
}

#else

inline constexpr int64_t kPieceColumns = kCellWidth / (kLanes / 4);
constexpr int column_of(int v, int j) { return 16 * v + 4 * j; }

HWY_INLINE std::array<Ints, kRowVectors> pair_rows(const uint8_t* first, const uint8_t* second) {
  std::array<Ints, kRowVectors> words;
  unrolled<kRowVectors>([&](auto v) {
    words[v] = interleave<uint16_t>(load(kInts, first + v / 2 * 16),
                                    load(kInts, second + v / 2 * 16))[v % 2];
  });
  return words;
}

#endif

HWY_INLINE Four transpose(Four four) {
  return interleave_four<uint32_t, uint64_t>(four[0], four[1], four[2], four[3]);
}

// `next_piece` is where the column kPieceColumns further on lies.
HWY_INLINE Ints load_columns(const void* from, const void* next_piece) {
  if constexpr (kPieceColumns == 4) return load(kInts, from);
  const auto* bytes = static_cast<const uint8_t*>(from);
  return load_pieces(kInts, bytes, static_cast<const uint8_t*>(next_piece) - bytes);
}

HWY_INLINE void store_columns(Ints v, void* to, void* next_piece) {
  if constexpr (kPieceColumns == 4) return store(v, to);
  auto* bytes = static_cast<uint8_t*>(to);
  store_pieces(v, bytes, static_cast<uint8_t*>(next_piece) - bytes);
}

// Splits words into planes of 16-bit values.
#if defined(__AVX512BW__)

class PlaneDecoder {
 public:
  // A look-up reads five bits, so the 16 values come twice.
  using Table = std::array<uint16_t, 32>;

  HWY_INLINE explicit PlaneDecoder(const Table& values) : values_(load(kInts, values.data())) {}

  // The values as integers, doubled for E2M1.
  HWY_INLINE explicit PlaneDecoder(aclDataType type)
      : values_(as_ints(hn::PromoteTo(
            kShorts, hn::LoadDup128(hn::Full256<int8_t>(), reinterpret_cast<const int8_t*>(
                                                               signed_bytes_of(type).data()))))) {}

  HWY_INLINE Four operator()(Ints words) const {
    return {permute_shorts(values_, words), permute_shorts(values_, shift_halves<4>(words)),
            permute_shorts(values_, shift_halves<8>(words)),
            permute_shorts(values_, shift_halves<12>(words))};
  }

 private:
  Ints values_;
};

#else

class PlaneDecoder {
 public:
  // The values as integers, doubled for E2M1.
  HWY_INLINE explicit PlaneDecoder(aclDataType type) : values_(load_table(signed_bytes_of(type))) {}

  HWY_INLINE Four operator()(Ints words) const {
    const Shorts even = hn::BitCast(kShorts, look_up(values_, low_nibbles(words))),
                 odd = hn::BitCast(kShorts, look_up(values_, high_nibbles(words)));
    const auto high = [](Shorts bytes) { return as_ints(hn::ShiftRight<8>(bytes)); };
    return {high(hn::ShiftLeft<8>(even)), high(hn::ShiftLeft<8>(odd)), high(even), high(odd)};
  }

 private:
  Bytes values_;
};

#endif

// Fills the panel with as many blocks as it has room for, from `first_block` on.
template <int kWidth>
FOOTHILL_KERNEL void fill_with_pairs(const Cell cell, int64_t first_block,
                                     const PlaneDecoder decode, const Panel<kWidth> panel,
                                     Prefetcher& fetching) {
  Prefetcher prefetcher = fetching;
  if (cell.k_contiguous) {
    Cell rest = cell;
    rest.codes = cell.address(0, first_block * kBlock / 2);
    for (int64_t column = 0; column < kCellWidth; column += kLanes) {
      int32_t* to = panel.at(column);
      for_each_piece(rest, column, panel.steps / kPairsPerBlock, [&](int64_t, Four& words) {
        prefetcher.advance();
        unrolled<4>([&](auto w) {
          Four planes = decode(words[w]);
          unrolled<4>([&](auto j) { store(planes[j], to + (4 * w + j) * kWidth); });
        });
        to += kPairsPerBlock * kWidth;
      });
    }
  } else {
    const uint8_t* rows = cell.codes + first_block * kBlock * cell.row_pitch;
    for (int64_t step = 0; step < panel.steps; step += 4, rows += 8 * cell.row_pitch) {
      prefetcher.advance();
      unrolled<4>([&](auto pair) {
        auto words = pair_rows(rows + pair * cell.row_pitch, rows + (pair + 4) * cell.row_pitch);
        unrolled<kRowVectors>([&](auto v) {
          Four columns = transpose(decode(words[v]));
          unrolled<4>([&](auto j) {
            store_columns(columns[j], panel.at(column_of(v, j), step + pair),
                          panel.at((column_of(v, j) + kPieceColumns) % kCellWidth, step + pair));
          });
        });
      });
    }
  }
  fetching = prefetcher;
}

}  // namespace fh::FOOTHILL_ISA
