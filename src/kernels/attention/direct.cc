// Attention for a few query rows, straight from the cache. A lane is a column.
#include "kernels/attention/common.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int kGroupVectors = kColumnGroup / kLanes;

// Each reader of a step's rows prefetches an equal share of the next step's.
class Upcoming {
 public:
  Upcoming(const CachedRows& from, int64_t width, int64_t turns)
      : from_(from),
        groups_(width / kColumnGroup),
        share_(from.upcoming != nullptr ? ceil_div(kStepKeys, turns) : 0) {}

  HWY_INLINE void advance() {
    for (const int64_t end = std::min(row_ + share_, kStepKeys); row_ < end; ++row_) {
      for (int64_t group = 0; group < groups_; group += from_.groups_per_line)
        __builtin_prefetch(from_.upcoming[row_] + from_.offset + from_.groups[group], 0, 2);
    }
  }

 private:
  CachedRows from_;
  int64_t groups_, share_, row_ = 0;
};

template <aclDataType kType, int kRows>
FOOTHILL_KERNEL void score(const float* queries, int64_t width, const CachedRows keys,
                           int64_t count, float* scores, Upcoming& shared) {
  Upcoming upcoming = shared;
  for (int64_t first = 0; first < count; first += 4) {
    upcoming.advance();
    Tile<Floats, kRows, 4> dots;
    for (int64_t group = 0; group < width / kColumnGroup; ++group) {
      unrolled<kGroupVectors>([&](auto v) {
        Floats q[kRows];
        unrolled<kRows>([&](auto r) {
          const float* from = queries + r * width + group * kColumnGroup + v * kLanes;
          q[r] = as_floats(in_register(load(kInts, from)));
        });
        unrolled<4>([&](auto k) {
          const Floats key = load_cached<kType>(
              keys.rows[first + k] + (keys.offset + keys.groups[group]), v * kLanes);
          unrolled<kRows>(
              [&](auto r) { dots.sums[r][k] = hn::MulAdd(q[r], key, dots.sums[r][k]); });
        });
      });
    }
    unrolled<kRows>([&](auto r) { store(sum_each(dots.sums[r]), scores + r * kStepKeys + first); });
  }
  shared = upcoming;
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
FOOTHILL_KERNEL void add_values(const float* weights, const float* fades, const CachedRows values,
                                int64_t count, int64_t column, float* sums, int64_t width,
                                Upcoming& shared) {
  Upcoming upcoming = shared;
  int64_t offsets[kVectors];
  unrolled<kVectors>([&](auto v) {
    const int64_t own = column + v * kLanes;
    offsets[v] =
        values.offset + values.groups[own / kColumnGroup] + bytes_of(kType, own % kColumnGroup);
  });
  Tile<Floats, kRows, kVectors> tile;
  for (int64_t first = 0; first < count; first += 4) {
    upcoming.advance();
    for (int64_t key = first; key < std::min(first + 4, count); ++key) {
      SomeFloats<kVectors> row;
      unrolled<kVectors>(
          [&](auto v) { row[v] = load_cached<kType>(values.rows[key] + offsets[v], 0); });
      tile.template step<FloatDot>(row, [&](int r) { return weights + r * kStepKeys + key; });
    }
  }
  tile.each([&](Floats sum, int r, int64_t lane) {
    float* at = sums + r * width + column + lane;
    store(hn::MulAdd(load(kFloats, at), splat(fades[r]), sum), at);
  });
  shared = upcoming;
}

}  // namespace

void attend_directly(const Softmax& softmax, const DirectStep& step) {
  const int64_t width = softmax.width, value_width = softmax.value_width;
  const int64_t turns = ceil_div(softmax.rows, kDirectRows) * ceil_div(step.count, 4);
  Upcoming keys(step.keys, width, turns),
      values(step.values, value_width, turns * ceil_div(value_width, 4 * kLanes));
  for_each_tile<kDirectRows>(softmax.rows, [&](int64_t first, auto rows) {
    constexpr int kRows = rows();
    alignas(kCacheLine) float scores[kRows * kStepKeys];
    float fades[kRows];
    // The last vector's spare lanes are never used, but junk in them could be slow.
    if (step.count < kStepKeys) std::fill_n(scores, kRows * kStepKeys, 0.0F);
    for_type<kCachedTypes>(step.keys.type, [&](auto type) {
      score<type(), kRows>(softmax.queries + first * width, width, step.keys, step.count, scores,
                           keys);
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
                                                 values);
        column += is_wide ? 4 * kLanes : kLanes;
      }
    });
  });
}

}  // namespace fh::FOOTHILL_ISA
