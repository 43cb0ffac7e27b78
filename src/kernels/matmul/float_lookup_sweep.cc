// The sweep of INT4 in floats where a vector is a cell's row. It looks up the two bytes of each
// code's BFLOAT16, since a conversion would take a multiplier's turn.
//
// Lane i of piece p of plane 4h + 2q + e has column 32p + 16q + 4i + 2e + h.
#include "kernels/matmul/float_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

static_assert(kCellVectors == 8);
using Planes = std::array<Floats, 8>;

constexpr BytePatch kBytesOfCodes = [] {
  BytePatch table{};
  for (size_t code = 0; code < 16; ++code)
    table.set(code, std::bit_cast<uint32_t>(kValues<ACL_INT4>[code]));
  return table;
}();

// The planes of the low nibbles, or of the high ones.
HWY_INLINE std::array<Floats, 4> decode_half(Ints codes, int half) {
  const Ints nibbles = half == 0 ? low_nibbles(codes) : high_nibbles(codes);
  auto pairs = interleave<uint8_t>(look_up(load_table(kBytesOfCodes.low), nibbles),
                                   look_up(load_table(kBytesOfCodes.high), nibbles));
  auto wide = widen_bfloat16_pairs(pairs[0], pairs[1]);
  return {wide[0], wide[2], wide[1], wide[3]};
}

constexpr int plane_of(int quarter, int column) {
  return column % 2 * 4 + 2 * quarter + column / 2;
}

// The first four 16-bit values of each piece, and the last four.
HWY_INLINE std::array<Floats, 2> widen_fours(aclDataType type, Ints values) {
  if (type == ACL_BF16) return interleave<uint16_t>(splat(0.0F), as_floats(values));
  const hn::ScalableTag<uint64_t> tag;
  const auto fours = hn::BitCast(tag, values);
  const auto widen = [](auto v) { return Float16::widen(hn::BitCast(kHalves, hn::LowerHalf(v))); };
  return {widen(hn::ConcatEven(tag, fours, fours)), widen(hn::ConcatOdd(tag, fours, fours))};
}

HWY_INLINE Planes load_table_planes(aclDataType type, const uint8_t* table) {
  Planes planes;
  unrolled<2>([&](auto quarter) {
    const auto eight = [&](int v) { return load_pieces(kInts, table + 32 * quarter + 16 * v, 64); };
    // Twice interleaved, the columns are in fours that lie four apart.
    auto once = interleave<uint16_t>(eight(0), eight(1));
    auto twice = interleave<uint16_t>(once[0], once[1]);
    unrolled<2>([&](auto v) {
      auto wide = widen_fours(type, twice[v]);
      unrolled<2>([&](auto j) { planes[plane_of(quarter, 2 * v + j)] = wide[j]; });
    });
  });
  return planes;
}

// One block of one cell.
struct Patch {
  const uint8_t *codes, *x;
  float* sums;  // In the order of the planes.
  Planes scales, offsets;
};

// Takes kCount halves of the planes, from kFirst on.
template <int kRows, int kFirst, int kCount, bool kOffsets>
HWY_INLINE void multiply_halves(const Sweep& job, const Patch& patch, int64_t row,
                                Prefetcher& prefetcher) {
  const uint8_t *codes = patch.codes, *x = patch.x + row * job.prepared_pitch;
  Tile<Floats, kRows, 4> dots[kCount];
#pragma GCC unroll 1
  for (const uint8_t* end = x + kBlock * sizeof(float); x < end; x += 4 * sizeof(float)) {
    fetch_lines<kCount>(prefetcher);
    unrolled<4>([&](auto k) {
      const Ints nibbles = in_register(load(kInts, codes));
      codes += job.pitch;
      unrolled<kCount>([&](auto i) {
        auto weights = decode_half(nibbles, kFirst + i);
        if constexpr (kOffsets)
          unrolled<4>([&](auto j) {
            weights[j] = hn::Add(weights[j], patch.offsets[4 * (kFirst + i) + j]);
          });
        dots[i].template step<FloatDot>(
            weights, [&](int r) { return x + r * job.prepared_pitch + k * sizeof(float); });
      });
    });
  }
  unrolled<kCount>([&](auto i) {
    constexpr int kPlane = 4 * (kFirst + i);
    const Floats* scales = &patch.scales[kPlane];
    dots[i].scale_into({scales[0], scales[1], scales[2], scales[3]},
                       patch.sums + row * kCellWidth + kPlane * kLanes);
  });
}

template <bool kOffsets>
FOOTHILL_KERNEL void multiply_patch(const Sweep& job, const Patch& patch, Prefetcher& fetching) {
  Prefetcher prefetcher = fetching;
  for (int64_t row = 0; row + 1 < job.rows; row += 2) {
    multiply_halves<2, 0, 1, kOffsets>(job, patch, row, prefetcher);
    multiply_halves<2, 1, 1, kOffsets>(job, patch, row, prefetcher);
  }
  if (job.rows % 2 == 1) multiply_halves<1, 0, 2, kOffsets>(job, patch, job.rows - 1, prefetcher);
  fetching = prefetcher;
}

HWY_INLINE void put_in_order(float* sums) {
  Planes planes;
  unrolled<8>([&](auto v) { planes[v] = load(kFloats, sums + v * kLanes); });
  unrolled<2>([&](auto quarter) {
    const auto plane = [&](int column) { return planes[plane_of(quarter, column)]; };
    auto fours = interleave_four<uint32_t, uint64_t>(plane(0), plane(1), plane(2), plane(3));
    unrolled<4>([&](auto i) {
      store_pieces(fours[i], reinterpret_cast<uint8_t*>(sums + 16 * quarter + 4 * i),
                   32 * sizeof(float));
    });
  });
}

FOOTHILL_KERNEL void sweep(const Sweep& job) {
  for_each_fetched_block(job, [&](int64_t block, Prefetcher& weights) {
    const int64_t group = block / job.group_blocks;
    Patch patch;
    patch.x = job.prepared + block * kBlock * sizeof(float);
    for (int64_t column = 0; column < job.width; column += kCellWidth) {
      const GroupTables tables(job, group, column);
      patch.codes = job.codes + block * kBlock * job.pitch + column / 2;
      patch.sums = job.sums + column * job.rows;
      patch.scales = load_table_planes(job.scale_type, tables.scales());
      if (tables.offsets() == nullptr) {
        multiply_patch<false>(job, patch, weights);
      } else {
        patch.offsets = load_table_planes(job.scale_type, tables.offsets());
        multiply_patch<true>(job, patch, weights);
      }
    }
  });
  for (int64_t i = 0; i < job.rows * job.width; i += kCellWidth) put_in_order(job.sums + i);
}

}  // namespace

extern constinit const Product float_lookup_sweep = sweep_in_floats(sweep);

}  // namespace fh::FOOTHILL_ISA
