// The INT8 product for a few rows of an NZ weight, on 16-bit pairs. Two columns' codes are taken
// as one 16-bit value, and the odd column's share of its sum is removed at the end.
#include "kernels/matmul/stream_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace stream_sweep;

// What an even column's code gains as its sign bit is flipped.
constexpr int kLift = 128;

struct Kernel {
  static constexpr int64_t kStripWidth = kRunBytes;
  struct Step {
    int16_t values[kStepDepth];
    int32_t sum;
  };

  template <int kRows>
  static HWY_INLINE void add_step(const uint8_t* codes, const uint8_t* x, int64_t pitch,
                                  int32_t* totals) {
    Tile<Ints, kRows, 4> dots;
    dots.each([&](Ints& dot, int r, int64_t lane) {
      dot = load(kInts, totals + r * kStripWidth + lane);
    });
    unrolled<kStepDepth / 2>([&](auto pair) {
      const uint8_t* rows = codes + 2 * pair * kRunBytes;
      fetch_ahead(rows);
      const auto lifted = [&](int k) {
        return in_register(hn::Xor(load(kInts, rows + k * kRunBytes), splat(0x00800080)));
      };
      const auto odd = [](Ints v) { return as_ints(hn::ShiftRight<8>(hn::BitCast(kShorts, v))); };
      auto both = interleave<uint16_t>(lifted(0), lifted(1));
      dots.template step<ShortDot>({both[0], odd(both[0]), both[1], odd(both[1])},
                                   [&](int r) { return x + r * pitch + 4 * pair; });
    });
    dots.each([&](Ints dot, int r, int64_t lane) { store(dot, totals + r * kStripWidth + lane); });
  }

  static HWY_INLINE void finish(const Sweep& job, const Part& part, const int32_t* totals) {
    const Ints lifts = splat(kLift * sum_of_x<Step>(job, part));
    float* sums = job.sums_at(part.row, part.column);
    unrolled<2>([&](auto half) {
      const Ints both = load(kInts, totals + 2 * half * kLanes),
                 odd = load(kInts, totals + (2 * half + 1) * kLanes);
      auto columns = zip(hn::Sub(hn::Sub(both, hn::ShiftLeft<8>(odd)), lifts), odd);
      unrolled<2>([&](auto piece) {
        float* sum = sums + (2 * piece + half) * kLanes;
        store(hn::Add(load(kInts, sum), columns[piece]), sum);
      });
    });
  }
};

FOOTHILL_KERNEL void sweep(const Sweep& job) { Sweeper<Kernel>(job).run(); }

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  prepare_steps<Kernel::Step>(run, prepared, [](Kernel::Step& step, auto x) {
    store(hn::PromoteTo(kShorts, x), step.values);
  });
}

}  // namespace

extern constinit const Product w8a8_stream_sweep{
    .name = "w8a8-sweep",
    .takes = sweeps_strips_of_w8a8,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = kStepsPerBlock * sizeof(Kernel::Step),
    .prepare = prepare,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
