// The BFLOAT16 product of 4-bit weights for a few rows, in one pass over an N-contiguous weight.
#include "kernels/matmul/bf16_nibbles.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace bf16_nibbles;

// A code plus its offset is not exact in BFLOAT16, so this multiplies floats.
template <int kRows>
HWY_INLINE Tile<Floats, kRows, 4> dots_with_offsets(const Sweep& job, const PlaneDecoder& decode,
                                                    const uint8_t* codes, const uint8_t* x,
                                                    Planes offsets, Prefetcher& prefetcher) {
  Tile<Floats, kRows, 4> dots;
#pragma GCC unroll 1
  for (int64_t pair = 0; pair < kPairsPerBlock; ++pair) {
    prefetcher.advance();
    const uint8_t* first = codes + (pair / 4 * 8 + pair % 4) * job.pitch;
    Four planes = decode(pair_rows(first, first + 4 * job.pitch)[0]);
    unrolled<2>([&](auto is_high) {
      const auto half_of = [](Ints pairs) {
        return decltype(is_high)() ? high_half(pairs) : low_half(pairs);
      };
      dots.each([&](Floats& dot, int r, int64_t lane) {
        dot = hn::MulAdd(hn::Add(half_of(planes[lane / kLanes]), offsets[lane / kLanes]),
                         half_of(splat_word(x + r * job.prepared_pitch + 4 * pair)), dot);
      });
    });
  }
  return dots;
}

// Keeps the sums in the order of the planes.
template <int kRows>
FOOTHILL_KERNEL void multiply_block(const Sweep job, int64_t row, int64_t block,
                                    Prefetcher& fetching) {
  const PlaneDecoder decode = decoder_of(job.type);
  const uint8_t* x = job.prepared + row * job.prepared_pitch + block * kBlockBytes;
  const int64_t group = block / job.group_blocks;
  Prefetcher prefetcher = fetching;
  for (int64_t column = 0; column < job.width; column += kCellWidth) {
    const uint8_t* codes = job.codes + block * kBlock * job.pitch + column / 2;
    float* sums = job.sums + column * job.rows + row * kCellWidth;
    const GroupTables tables(job, group, column);
    if (tables.offsets() != nullptr) {
      dots_with_offsets<kRows>(job, decode, codes, x, load_planes(tables.offsets()), prefetcher)
          .scale_into(load_planes(tables.scales()), sums);
    } else {
      PlaneDots<kRows> dots;
      dots.add_block(decode, codes, job.pitch, x, job.prepared_pitch,
                     [&] { fetch_lines<4>(prefetcher); });
      dots.scale_into(load_planes(tables.scales()), sums);
    }
  }
  fetching = prefetcher;
}

FOOTHILL_KERNEL void put_in_order(float* sums, int64_t count) {
  for (const float* end = sums + count; sums < end; sums += kCellWidth) {
    Planes columns = load_transposed(sums);
    unrolled<4>([&](auto j) { store(columns[j], sums + j * kLanes); });
  }
}

void sweep(const Sweep& job) {
  for_each_block<kMostRows>(job, [&](int64_t row, auto rows, int64_t block, Prefetcher& weights) {
    multiply_block<rows()>(job, row, block, weights);
  });
  put_in_order(job.sums, job.rows * job.width);
}

}  // namespace

extern constinit const Product bf16_nibble_sweep{
    .name = "bf16-sweep",
    .takes =
        [](const Operands& o) {
          return takes(o) && !o.k_contiguous && o.sweep.x == ACL_BF16 &&
                 o.sweep.scales == ACL_BF16 && !o.sweep.nz;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
