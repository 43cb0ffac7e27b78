// Sweeps an N-contiguous weight of nibbles with 16-bit scales, in address order. In ND, that is a
// block of rows at a time across all the columns. In NZ, it is down one strip after another.
#pragma once

#include <numeric>

#include "kernels/matmul/common/planes.h"

namespace fh::FOOTHILL_ISA {

inline bool can_sweep_nibbles(const Operands& o) {
  return o.can_sweep() && bits_of(o.x) == 16 && o.sweep.scales == o.x && !o.k_contiguous;
}

// Some blocks of 64 columns that share their scales, and the rows that meet them.
struct Patch {
  const uint8_t *codes, *x, *scales;
  const uint8_t* offsets;  // Null if they are all zero.
  int64_t pitch, x_pitch, blocks;
  aclDataType type, scale_type;
  float* sums;  // In the order of the planes.
};

// Multiplies a patch of INT4 as floats. x_at(row, first, i) is activation i of the eight from
// `first` on, in every lane.
template <int kRows, typename XAt>
HWY_INLINE void multiply_as_floats(const Patch& patch, Prefetcher& prefetcher, const XAt& x_at) {
  Tile<Floats, kRows, kCellVectors> dots;
  const auto multiply = [&](const auto& adjust) {
    const uint8_t* codes = patch.codes;
#pragma GCC unroll 1
    for (int64_t k = 0; k < patch.blocks * kBlock; k += 8, codes += 8 * patch.pitch) {
      prefetcher.advance_exactly<4>();
      unrolled<8>([&](auto i) {
        for_each_plane(codes + i * patch.pitch, [&](int plane, Floats weights) {
          weights = adjust(weights, plane);
          unrolled<kRows>([&](auto r) {
            dots.sums[r][plane] = hn::MulAdd(weights, x_at(r, k, i), dots.sums[r][plane]);
          });
        });
      });
    }
  };
  if (patch.offsets == nullptr) {
    multiply([](Floats weights, int /*plane*/) { return weights; });
  } else {
    Planes offsets = load_planes(patch.scale_type, patch.offsets);
    multiply([&](Floats weights, int plane) { return hn::Add(weights, offsets[plane]); });
  }
  dots.scale_into(load_planes(patch.scale_type, patch.scales).data(), patch.sums);
}

// Servers give a symmetric weight a table of zeros.
HWY_INLINE const uint8_t* unless_zeros(const uint8_t* offsets) {
  Ints any = splat(0);
  unrolled<kCellVectors / 2>(
      [&](auto v) { any = hn::Or(any, load(kInts, offsets + v * sizeof(Ints))); });
  return hn::AllTrue(kInts, hn::Eq(any, splat(0))) ? nullptr : offsets;
}

// The patches that lie together in memory: those of block `index` in ND, or of that strip in NZ.
template <typename Kernel, int kRows, bool kNz>
FOOTHILL_KERNEL void multiply_patches(const Sweep job, int64_t row, int64_t index,
                                      Prefetcher& fetching) {
  constexpr int64_t kTableBytes = 2 * kCellWidth;
  // A longer chain of additions would lose accuracy.
  const int64_t blocks = kNz ? std::gcd(kMaxCellBlocks, std::gcd(job.group_blocks, job.blocks)) : 1;
  Patch patch{
      .codes = job.codes + index * job.pitch * (kNz ? 1 : kBlock),
      .x = job.prepared + row * job.prepared_pitch + (kNz ? 0 : index * Kernel::kBlockBytes),
      .pitch = kNz ? kRunBytes : job.pitch,
      .x_pitch = job.prepared_pitch,
      .blocks = blocks,
      .type = job.type,
      .scale_type = job.scale_type,
      .sums = job.sums_at(row, kNz ? index * kCellWidth : 0)};
  int64_t entry = kNz ? index * kTableBytes : index / job.group_blocks * job.scale_pitch;
  // Also asks for what the next call reads here.
  const auto locate = [&](const uint8_t* table) {
    const uint8_t* next = table + entry + (kNz ? kTableBytes : job.scale_pitch);
    unrolled<2>([&](auto line) { prefetch(next + line * kCacheLine, !kNz); });
    return table + entry;
  };
  Prefetcher prefetcher = fetching;
  int64_t left_in_group = job.group_blocks;
  for (int64_t left = kNz ? job.blocks / blocks : job.width / kCellWidth; left > 0; --left) {
    patch.scales = locate(job.scales);
    if (job.offsets != nullptr) patch.offsets = unless_zeros(locate(job.offsets));
    Kernel::template multiply<kRows>(patch, prefetcher);
    if constexpr (kNz) {
      patch.codes += blocks * kBlock * kRunBytes;
      patch.x += blocks * Kernel::kBlockBytes;
      if ((left_in_group -= blocks) == 0)
        left_in_group = job.group_blocks, entry += job.scale_pitch;
    } else {
      patch.codes += kRunBytes;
      patch.sums += job.rows * kCellWidth;
      entry += kTableBytes;
    }
  }
  fetching = prefetcher;
}

template <typename Kernel, bool kNz>
void multiply_tiles(const Sweep& job, int64_t index, Prefetcher& weights) {
  for_each_tile<Kernel::kMostRows>(job.rows, [&](int64_t row, auto rows) {
    Prefetcher idle;
    multiply_patches<Kernel, rows(), kNz>(job, row, index, row == 0 ? weights : idle);
  });
}

HWY_INLINE Prefetcher prefetcher_of_block(const Sweep& job, int64_t block) {
  if (block == job.blocks) return {};
  const uint8_t* first = job.codes + block * kBlock * job.pitch;
  // Rows that do not touch may each need one more line.
  const auto skew = static_cast<int64_t>(
      job.pitch == job.width / 2 ? 0 : reinterpret_cast<uintptr_t>(first) % kCacheLine);
  return {first - skew, job.width / 2 + skew, job.pitch, kBlock, job.prefetch_near};
}

// A Kernel has prepared blocks of kBlockBytes, and tiles of up to kMostRows. Its
// multiply<rows>(patch, prefetcher) adds to the patch's sums, and asks for a line for each it
// reads.
template <typename Kernel>
FOOTHILL_KERNEL void sweep_nibbles(const Sweep& job) {
  if (job.nz) {
    Prefetcher weights = job.strip_prefetcher(job.width / kCellWidth);
    for (int64_t strip = 0; strip < job.width / kCellWidth; ++strip)
      multiply_tiles<Kernel, true>(job, strip, weights);
  } else {
    const bool by_pages = job.fetches_across_pages(job.width / 2, job.blocks * kBlock);
    Prefetcher weights =
        by_pages ? job.prefetcher(job.width / 2, job.blocks * kBlock, kBlock * job.pitch)
                 : prefetcher_of_block(job, 0);
    for (int64_t block = 0; block < job.blocks; ++block) {
      if (!by_pages) {
        weights.advance(weights.lines());
        weights = prefetcher_of_block(job, block + 1);
      }
      multiply_tiles<Kernel, false>(job, block, weights);
    }
  }
  for (int64_t i = 0; i < job.rows * job.width; i += kCellWidth)
    from_plane_order(job.sums + i, job.sums + i);
}

}  // namespace fh::FOOTHILL_ISA
