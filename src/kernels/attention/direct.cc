// Attention for a few query rows, straight from the cache. A lane is a column.
#include "kernels/attention/common.h"
#include "kernels/prefetcher.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int kGroupVectors = kColumnGroup / kLanes;

// Tiles of rows that read the same keys each prefetch an equal share of every run.
struct Share {
  int64_t tile, tiles;
  bool near;

  HWY_INLINE int64_t of(int64_t bytes) const { return bytes / tiles; }
};

template <int64_t kBytes>
HWY_INLINE void prefetch_share(const uint8_t* from, int64_t line_share, bool near) {
  const auto each = [&](const auto& use) { unrolled<ceil_div(kBytes, kCacheLine)>(use); };
  near ? each([&](auto line) { prefetch(from + line * line_share, true); })
       : each([&](auto line) { prefetch(from + line * line_share, false); });
}

template <aclDataType kType, int kRows>
FOOTHILL_KERNEL void score(const float* queries, int64_t width, const StepRows keys, int64_t count,
                           float* scores, Share share) {
  constexpr int64_t kGroupBytes = kRowsInRun * bytes_of(kType, kColumnGroup);
  const int64_t groups = width / kColumnGroup, line_share = share.of(kCacheLine);
  const int64_t skipped = share.of(share.tile * groups * kGroupBytes);
  for (int64_t first = 0, run = 0; first < count; first += kRowsInRun, ++run) {
    const uint8_t* upcoming = keys.upcoming[run] + skipped;
    const uint8_t* rows[kRowsInRun];
    unrolled<kRowsInRun>([&](auto k) { rows[k] = opaque(keys.rows[first + k] + keys.offset); });
    Tile<Floats, kRows, kRowsInRun> dots;
    for (int64_t group = 0; group < groups; ++group) {
      prefetch_share<kGroupBytes>(upcoming, line_share, share.near);
      upcoming += kGroupBytes / kCacheLine * line_share;
      unrolled<kGroupVectors>([&](auto v) {
        Floats q[kRows];
        unrolled<kRows>([&](auto r) {
          const float* from = queries + r * width + group * kColumnGroup + v * kLanes;
          q[r] = as_floats(in_register(load(kInts, from)));
        });
        unrolled<kRowsInRun>([&](auto k) {
          const Floats key = load_cached<kType>(rows[k] + keys.groups[group], v * kLanes);
          unrolled<kRows>(
              [&](auto r) { dots.sums[r][k] = hn::MulAdd(q[r], key, dots.sums[r][k]); });
        });
      });
    }
    unrolled<kRows>([&](auto r) { store(sum_each(dots.sums[r]), scores + r * kStepKeys + first); });
  }
}

// Turns a row's scores into weights, and returns the factor of its sums so far.
FOOTHILL_KERNEL float weigh(float* scores, const float* bias, int64_t count, float& peak,
                            float& total) {
  constexpr int kVectors = 4;
  const int64_t padded = round_up(count, kVectors * kLanes);
  Floats highest = splat(peak), sum = splat(0.0F);
  for (int64_t i = 0; i < padded; i += kLanes) {
    Floats v = load(kFloats, scores + i);
    if (bias != nullptr) v = biased(v, load(kFloats, bias + i));
    if (i + kLanes > count)
      v = hn::IfThenElse(hn::FirstN(kFloats, std::max<int64_t>(count - i, 0)), v, splat(kHidden));
    store(v, scores + i);
    highest = hn::Max(highest, v);
  }
  highest = hn::MaxOfLanes(kFloats, highest);
  for (int64_t i = 0; i < padded; i += kVectors * kLanes) {
    SomeFloats<kVectors> gaps;
    unrolled<kVectors>(
        [&](auto v) { gaps[v] = hn::Sub(highest, load(kFloats, scores + i + v * kLanes)); });
    const SomeFloats<kVectors> weights = weights_of(gaps);
    unrolled<kVectors>([&](auto v) {
      store(weights[v], scores + i + v * kLanes);
      sum = hn::Add(sum, weights[v]);
    });
  }
  const float fade = hn::GetLane(weights_of<1>({hn::Sub(highest, splat(peak))})[0]);
  peak = hn::GetLane(highest);
  total = total * fade + hn::GetLane(hn::SumOfLanes(kFloats, sum));
  return fade;
}

template <aclDataType kType, int kRows, int kVectors>
FOOTHILL_KERNEL void add_values(const float* weights, const float* fades, const StepRows values,
                                int64_t count, size_t column, float* sums, int64_t width,
                                Share share) {
  constexpr int64_t kSize = bytes_of(kType, 1), kRunBytes = kRowsInRun * kVectors * kLanes * kSize;
  const int64_t line_share = share.of(kCacheLine);
  const int64_t skipped = share.of(kRowsInRun * kSize * (share.tile * width + column));
  int64_t offsets[kVectors];
  unrolled<kVectors>([&](auto v) {
    const size_t own = column + v * kLanes;
    offsets[v] = values.offset + values.groups[own / kColumnGroup] + own % kColumnGroup * kSize;
  });
  Tile<Floats, kRows, kVectors> tile;
  for (int64_t first = 0, run = 0; first < count; first += kRowsInRun, ++run) {
    prefetch_share<kRunBytes>(values.upcoming[run] + skipped, line_share, share.near);
    // Keys past the count have no weight.
    unrolled<kRowsInRun>([&](auto k) {
      SomeFloats<kVectors> row;
      unrolled<kVectors>(
          [&](auto v) { row[v] = load_cached<kType>(values.rows[first + k] + offsets[v], 0); });
      tile.template step<FloatDot>(row, [&](int r) { return weights + r * kStepKeys + first + k; });
    });
  }
  tile.each([&](Floats sum, int r, int64_t lane) {
    float* at = sums + r * width + column + lane;
    store(hn::MulAdd(load(kFloats, at), splat(fades[r]), sum), at);
  });
}

}  // namespace

void attend_directly(const Softmax& softmax, const DirectStep& step) {
  const int64_t width = softmax.width, value_width = softmax.value_width;
  Share share{-1, ceil_div(softmax.rows, kDirectRows), step.prefetch_near};
  for_each_tile<kDirectRows>(softmax.rows, [&](int64_t first, auto rows) {
    constexpr int kRows = rows();
    ++share.tile;
    alignas(kCacheLine) float scores[kRows * kStepKeys];
    float fades[kRows];
    // The last vector's spare lanes are never used, but junk in them could be slow.
    if (step.count < kStepKeys) std::fill_n(scores, kRows * kStepKeys, 0.0F);
    for_type<kCachedTypes>(step.keys.type, [&](auto type) {
      score<type(), kRows>(softmax.queries + first * width, width, step.keys, step.count, scores,
                           share);
    });
    for (int64_t r = 0, row = first; r < kRows; ++r, ++row) {
      fades[r] = weigh(scores + r * kStepKeys, step.bias ? step.bias + row * kStepKeys : nullptr,
                       step.count, softmax.peaks[row], softmax.totals[row]);
    }
    for_type<kCachedTypes>(step.values.type, [&](auto type) {
      for (int64_t column = 0; column < value_width;) {
        const bool is_wide = column + 4 * kLanes <= value_width;
        (is_wide ? add_values<type(), kRows, 4>
                 : add_values<type(), kRows, 1>)(scores, fades, step.values, step.count, column,
                                                 softmax.sums + first * value_width, value_width,
                                                 share);
        column += is_wide ? 4 * kLanes : kLanes;
      }
    });
  });
}

}  // namespace fh::FOOTHILL_ISA
