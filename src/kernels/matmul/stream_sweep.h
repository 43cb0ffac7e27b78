// Sweeps an N-contiguous NZ weight where a vector is one row of a strip. A few strips, far apart,
// take a short step in turn: Zen 2 reads such streams half as fast again as one, as long as its
// own prefetchers lead the way.
#pragma once

#include "kernels/matmul/swept_operands.h"
#include "kernels/matmul/tile.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA::stream_sweep {

static_assert(sizeof(Ints) == kRunBytes);
inline constexpr int64_t kStreams = 4, kStepDepth = 16, kStepBytes = kStepDepth * kRunBytes;
inline constexpr int64_t kStepsPerBlock = kBlock / kStepDepth;
inline constexpr int64_t kPassRows = 16;  // That meet the streams at once.

// Asks for the line that the stream's next step has here.
HWY_INLINE void fetch_ahead(const uint8_t* codes) { __builtin_prefetch(codes + kStepBytes); }

// The steps of one group, for one row and strip.
struct Part {
  int64_t row, column, group, first_step, end_step;
};

// A Kernel has strips of kStripWidth columns, and for each of them a total for each row. Its
// add_step<rows>(codes, x, pitch, totals) adds to those, and finish(job, part, totals) moves a
// group's to the sums. A prepared row is one Kernel::Step after another.
template <typename Kernel>
class Sweeper {
 public:
  explicit Sweeper(const Sweep& job)
      : job_(job),
        stream_width_(ceil_div(job.width, kStreams * kStripWidth) * kStripWidth),
        stream_pitch_(stream_width_ / kStripWidth * job.pitch) {}

  HWY_INLINE void run() const {
    const int64_t steps = job_.blocks * kStepsPerBlock, each = job_.group_blocks * kStepsPerBlock;
    for (int64_t column = 0; column < stream_width_; column += kStripWidth) {
      for (int64_t row = 0; row < job_.rows; row += kPassRows) {
        for (int64_t group = 0; group * each < steps; ++group)
          pass({row, column, group, group * each, std::min(steps, (group + 1) * each)});
      }
    }
  }

 private:
  static constexpr int64_t kStripWidth = Kernel::kStripWidth;

  // `first` has the first row and the first stream.
  HWY_INLINE void pass(const Part first) const {
    const int64_t rows = std::min(kPassRows, job_.rows - first.row), pitch = job_.prepared_pitch;
    const int64_t streams = ceil_div(job_.width - first.column, stream_width_);
    alignas(kCacheLine) int32_t totals[kPassRows * kStreams * kStripWidth];
    std::fill_n(totals, streams * rows * kStripWidth, 0);
    for (int64_t step = first.first_step; step < first.end_step; ++step) {
      const uint8_t* codes =
          job_.codes + first.column / kStripWidth * job_.pitch + step * kStepBytes;
      int32_t* total = totals;
      for (int64_t stream = 0; stream < streams; ++stream, codes += stream_pitch_) {
        const uint8_t* x = job_.prepared + first.row * pitch + step * sizeof(typename Kernel::Step);
        for (int64_t left = rows; left > 1; left -= 2, x += 2 * pitch, total += 2 * kStripWidth)
          Kernel::template add_step<2>(opaque(codes), x, pitch, total);
        if (rows % 2 == 0) continue;
        Kernel::template add_step<1>(opaque(codes), x, pitch, total);
        total += kStripWidth;
      }
    }
    const int32_t* total = totals;
    for (Part part = first; part.column < job_.width; part.column += stream_width_) {
      for (part.row = first.row; part.row < first.row + rows; ++part.row, total += kStripWidth)
        Kernel::finish(job_, part, total);
    }
  }

  Sweep job_;
  int64_t stream_width_, stream_pitch_;
};

// What the part's x add up to. Each Step has the sum up to its end.
template <typename Step>
HWY_INLINE int32_t sum_of_x(const Sweep& job, const Part& part) {
  const auto* steps = reinterpret_cast<const Step*>(job.prepared + part.row * job.prepared_pitch);
  return steps[part.end_step - 1].sum - (part.first_step == 0 ? 0 : steps[part.first_step - 1].sum);
}

using StepBytes = hn::Full128<int8_t>;

// Calls fill(step, its x).
template <typename Step, typename Fill>
HWY_INLINE void prepare_steps(const ActivationRun& run, uint8_t* prepared, const Fill& fill) {
  auto* steps = reinterpret_cast<Step*>(prepared);
  int32_t sum = 0;
  for (int64_t step = 0; step < run.blocks * kStepsPerBlock; ++step) {
    const auto x = load(StepBytes(), run.values + step * kStepDepth);
    steps[step].sum = sum += sum_of_bytes(x);
    fill(steps[step], x);
  }
}

}  // namespace fh::FOOTHILL_ISA::stream_sweep
