// The int16 kernel for a few rows, in one pass over an N-contiguous weight of INT4.
#include "kernels/matmul/common/nibble_sweep.h"
#include "kernels/matmul/int16/dots.h"

namespace fh::FOOTHILL_ISA::int16 {
namespace {

// One block of kWords vectors of pair_rows(), from kFirst on.
template <int kRows, int kFirst, int kWords>
HWY_INLINE void multiply_part(const Patch& patch, int64_t block, Prefetcher& prefetcher) {
  const uint8_t* codes = patch.codes + block * kBlock * patch.pitch;
  const auto row_of = [&](int r) -> const SweptBlock& {
    return reinterpret_cast<const SweptBlock*>(patch.x + r * patch.x_pitch)[block];
  };
  Tile<Ints, kRows, 4 * kWords> exact;
  dots_of_rows<ACL_INT4, kRows, kFirst, kWords>(
      exact, codes, patch.pitch, [&](int r) -> const Block& { return row_of(r).fixed; },
      [&] { prefetcher.advance_exactly<4 * kWords / kRowVectors>(); });

  // with_offset(v, plane, factor) adds the plane's offsets times the factor.
  Tile<Floats, kRows, 4 * kWords> dots;
  const auto finish_rows = [&](const auto& with_offset) {
    unrolled<kRows>([&](auto r) {
      const SweptBlock& x = row_of(r);
      Floats* own = dots.sums[r];
      unrolled<4 * kWords>([&](auto j) {
        own[j] = hn::Mul(with_offset(to_floats(exact.sums[r][j]), 4 * kFirst + j, x.fixed.sum),
                         splat(x.fixed.step));
      });
      for (uint32_t rest = x.loose; rest != 0; rest &= rest - 1) {
        const int k = std::countr_zero(rest);
        for_each_plane(codes + k * patch.pitch, [&](int plane, Floats weights) {
          const int j = plane - 4 * kFirst;
          if (j >= 0 && j < 4 * kWords)
            own[j] = hn::MulAdd(with_offset(weights, plane, 1), splat(x.values[k]), own[j]);
        });
      }
    });
  };
  if (HWY_LIKELY(patch.offsets == nullptr)) {
    finish_rows([](Floats v, int /*plane*/, float /*factor*/) { return v; });
  } else {
    Planes offsets = load_planes(patch.scale_type, patch.offsets);
    finish_rows([&](Floats v, int plane, float factor) {
      return hn::MulAdd(offsets[plane], splat(factor), v);
    });
  }
  dots.scale_into(load_planes(patch.scale_type, patch.scales).data() + 4 * kFirst,
                  patch.sums + 4 * kFirst * kLanes);
}

struct Kernel {
  static constexpr int64_t kBlockBytes = sizeof(SweptBlock);
  static constexpr int kMostRows = kRegisters == 32 ? kTileRows : kDirectRows;

  template <int kRows>
  static HWY_INLINE void multiply(const Patch& patch, Prefetcher& prefetcher) {
    constexpr int kWords = words_for(kRows);
    for (int64_t block = 0; block < patch.blocks; ++block) {
      // g++ would not inline it by itself.
      unrolled<kRowVectors / kWords>([&](auto part) __attribute__((always_inline)) {
        multiply_part<kRows, part * kWords, kWords>(patch, block, prefetcher);
      });
    }
  }
};

}  // namespace

// FLOAT16's longer mantissas leave more values loose, so that AVX-512 is faster with floats.
extern constinit const MatmulKernel sweep{
    .takes =
        [](const Operands& o) {
          return can_sweep_nibbles(o) && o.weight == ACL_INT4 && (kLanes < 16 || o.x == ACL_BF16);
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = Kernel::kBlockBytes,
    .prepare = prepare_swept,
    .sweep = sweep_nibbles<Kernel>,
};

}  // namespace fh::FOOTHILL_ISA::int16
