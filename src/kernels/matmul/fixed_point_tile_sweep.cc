// The fixed-point sweep for AVX-512: a tile of rows takes a block across all the columns. It is for
// BFLOAT16, since FLOAT16's longer mantissas leave more values loose.
#include "kernels/matmul/fixed_point_sweeps.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fixed_point_sweeps;
using Planes = std::array<Floats, 4>;

constexpr int kMostRows = 6;

// The lower three planes are lifted and left in place, each in one instruction.
constexpr int rise_of(int plane) { return plane == 3 ? 0 : 4 * plane; }
static_assert((kBlock * 8 * INT16_MAX << rise_of(2)) <= INT32_MAX);

HWY_INLINE Four planes_of(Ints words) {
  Four planes;
  unrolled<3>([&](auto j) {
    planes[j] = masked_xor(words, splat(0x08880888), splat(0x000F000F << rise_of(j)));
  });
  planes[3] = as_ints(hn::ShiftRight<12>(hn::BitCast(kShorts, words)));
  return planes;
}

template <int kRows, typename RowOf>
HWY_INLINE Tile<Floats, kRows, 4> multiply_integers(const uint8_t* codes, int64_t pitch,
                                                    const RowOf& row_of, Prefetcher& prefetcher) {
  Tile<Ints, kRows, 4> dots;
  unrolled<3 * kRows>([&](auto i) {
    dots.sums[i / 3][i % 3] = hn::ShiftLeft<rise_of(i % 3)>(splat(row_of(i / 3).fixed.correction));
  });
  unrolled<kBlock / 8>([&](auto eight) {
    prefetcher.advance<4>();
    codes = opaque(codes);
    dots.template four_steps<ShortDot>(
        [&](auto k) { return planes_of(pair_rows(codes + k * pitch, codes + (k + 4) * pitch)[0]); },
        [&](int r) { return row_of(r).fixed.integers + 8 * eight; });
    codes += 8 * pitch;
  });
  Tile<Floats, kRows, 4> exact;
  unrolled<4 * kRows>([&](auto i) {
    exact.sums[i / 4][i % 4] = to_floats(hn::ShiftRight<rise_of(i % 4)>(dots.sums[i / 4][i % 4]));
  });
  return exact;
}

// Turns a row's integer sums into those of all its values. adjust(weights, plane) adds the offsets.
template <typename Adjust>
HWY_INLINE void add_loose(const PreparedBlock& x, const uint8_t* codes, int64_t pitch, Floats* dots,
                          const Adjust& adjust) {
  unrolled<4>([&](auto j) { dots[j] = hn::Mul(dots[j], splat(x.fixed.step)); });
  for (uint32_t rest = x.loose; rest != 0; rest &= rest - 1) {
    const int k = std::countr_zero(rest);
    const Ints words =
        pair_halves(hn::ZeroExtendVector(kInts, load(hn::Full256<int32_t>(), codes + k * pitch)));
    unrolled<4>([&](auto j) {
      const Ints indices = j == 0 ? words : hn::ShiftRight<4 * j>(words);
      const Floats weights =
          as_floats(permute_words(load(kInts, kValues<ACL_INT4>.data()), indices));
      dots[j] = hn::MulAdd(adjust(weights, j), splat(x.values[k]), dots[j]);
    });
  }
}

template <int kRows>
FOOTHILL_KERNEL void multiply_block(const Sweep job, int64_t row, int64_t block,
                                    Prefetcher& fetching) {
  const uint8_t* x = job.prepared + row * job.prepared_pitch + block * sizeof(PreparedBlock);
  const auto row_of = [&](int r) -> const PreparedBlock& {
    return *reinterpret_cast<const PreparedBlock*>(x + r * job.prepared_pitch);
  };
  const int64_t group = block / job.group_blocks;
  Prefetcher prefetcher = fetching;
  for (int64_t column = 0; column < job.width; column += kCellWidth) {
    const uint8_t* codes = job.codes + block * kBlock * job.pitch + column / 2;
    const GroupTables tables(job, group, column);
    auto dots = multiply_integers<kRows>(codes, job.pitch, row_of, prefetcher);
    if (HWY_LIKELY(tables.offsets() == nullptr)) {
      unrolled<kRows>([&](auto r) {
        add_loose(row_of(r), codes, job.pitch, dots.sums[r],
                  [](Floats weights, int /*plane*/) { return weights; });
      });
    } else {
      Planes offsets = load_planes(tables.offsets());
      dots.each([&](Floats& dot, int r, int64_t lane) {
        dot = hn::MulAdd(offsets[lane / kLanes], splat(row_of(r).fixed.sum), dot);
      });
      unrolled<kRows>([&](auto r) {
        add_loose(row_of(r), codes, job.pitch, dots.sums[r],
                  [&](Floats weights, int plane) { return hn::Add(weights, offsets[plane]); });
      });
    }
    dots.scale_into(load_planes(tables.scales()), job.sums + column * job.rows + row * kCellWidth);
  }
  fetching = prefetcher;
}

void sweep(const Sweep& job) {
  for_each_block<kMostRows>(job, [&](int64_t row, auto rows, int64_t block, Prefetcher& weights) {
    multiply_block<rows()>(job, row, block, weights);
  });
  put_in_order(job);
}

}  // namespace

extern constinit const Product fixed_point_tile_sweep{
    .name = "int16-sweep",
    .takes = [](const Operands& o) { return sweeps_rows_of_int4(o) && o.x == ACL_BF16; },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare_blocks,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
