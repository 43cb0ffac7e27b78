// INT8 less 8 times INT4 in NZ, on pairs of bytes whose products sum in 16 bits. The few x - 8 that
// do not fit a byte leave a rest, and a step that has one is multiplied again for it.
#include "kernels/matmul/stream_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace stream_sweep;

// What x loses, and what a code gains as its sign bit is flipped.
constexpr int kSplit = 8, kLift = 8;
static_assert(kStepDepth * 15 * 128 <= INT16_MAX);

struct Kernel {
  static constexpr int64_t kStripWidth = kCellWidth;
  struct Step {
    uint8_t terms[2][2 * kStepDepth];  // They add up to x - 8. Each pair is there twice.
    int32_t term_count;                // 1 if the second is zero.
    int32_t sum;
  };

  // The totals are the lower and then the upper halves of each vector of the tile.
  template <int kRows>
  static HWY_INLINE void add_step(const uint8_t* codes, const uint8_t* x, int64_t pitch,
                                  int32_t* totals) {
    const auto step_of = [&](int r) { return reinterpret_cast<const Step*>(x + r * pitch); };
    const int32_t terms = std::max(step_of(0)->term_count, step_of(kRows - 1)->term_count);
    int64_t term = 0;
    do {
      const uint8_t* first = opaque(codes);
      Tile<Ints, kRows, 4> dots;
      unrolled<kStepDepth / 2>([&](auto pair) {
        const uint8_t* rows = first + 2 * pair * kRunBytes;
        fetch_ahead(rows);
        const auto lifted = [&](int k) {
          return in_register(hn::Xor(load(kInts, rows + k * kRunBytes), splat(0x88888888)));
        };
        auto both = interleave<uint8_t>(lifted(0), lifted(1));
        dots.template step<BytePairDot>({low_nibbles(both[0]), high_nibbles(both[0]),
                                         low_nibbles(both[1]), high_nibbles(both[1])},
                                        [&](int r) { return step_of(r)->terms[term] + 4 * pair; });
      });
      dots.each([&](Ints dot, int r, int64_t lane) {
        int32_t* total = totals + r * kStripWidth + 2 * lane;
        // A multiplication, since on Zen 2 shifts and stores wait for one unit.
        store(ShortDot::add(load(kInts, total), dot, splat(1)), total);
        store(hn::Add(load(kInts, total + kLanes), hn::ShiftRight<16>(dot)), total + kLanes);
      });
    } while (HWY_UNLIKELY(++term < terms));
  }

  static HWY_INLINE void finish(const Sweep& job, const Part& part, const int32_t* totals) {
    const auto lost = static_cast<int32_t>(kSplit * (part.end_step - part.first_step) * kStepDepth);
    const Ints lifts = splat(kLift * (sum_of_x<Step>(job, part) - lost));
    const uint8_t* scales =
        job.scales + part.group * job.scale_pitch + part.column * sizeof(uint64_t);
    float* sums = job.sums_at(part.row, part.column);
    unrolled<2>([&](auto half) {
      const auto total = [&](int v) { return load(kInts, totals + (4 * half + v) * kLanes); };
      Four pieces = interleave_four<uint32_t, uint64_t>(total(0), total(2), total(1), total(3));
      unrolled<4>([&](auto v) {
        const Ints low = pieces[v % 2 * 2], high = pieces[v % 2 * 2 + 1];
        const Ints dot =
            v < 2 ? hn::ConcatLowerLower(kInts, high, low) : hn::ConcatUpperUpper(kInts, high, low);
        const int64_t lane = (v / 2 * 4 + 2 * half + v % 2) * kLanes;
        store(hn::MulAdd(to_floats(hn::Sub(dot, lifts)), load_word_scales(scales, lane),
                         load(kFloats, sums + lane)),
              sums + lane);
      });
    });
  }
};

FOOTHILL_KERNEL void sweep(const Sweep& job) { Sweeper<Kernel>(job).run(); }

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  prepare_steps<Kernel::Step>(run, prepared, [](Kernel::Step& step, auto x) {
    const auto put = [](auto term, uint8_t* to) {
      const Ints pairs = hn::PromoteTo(kInts, hn::BitCast(kHalves, term));
      store(hn::Or(pairs, hn::ShiftLeft<16>(pairs)), to);
    };
    const auto split = hn::Set(StepBytes(), kSplit);
    const auto most = hn::SaturatedSub(x, split), rest = hn::Sub(hn::Sub(x, split), most);
    put(most, step.terms[0]);
    put(rest, step.terms[1]);
    step.term_count = hn::AllTrue(StepBytes(), hn::Eq(rest, hn::Zero(StepBytes()))) ? 1 : 2;
  });
}

}  // namespace

extern constinit const Product w4a8_stream_sweep{
    .name = "w4a8-sweep",
    .takes = sweeps_strips_of_w4a8,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = kStepsPerBlock * sizeof(Kernel::Step),
    .prepare = prepare,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
