// Attention for many query rows. A lane is a row, so the softmax never crosses lanes.
#include "kernels/attention/common.h"

namespace fh::FOOTHILL_ISA {
namespace {

// Element (i, j) is at values[i * row_step + j * term_step].
struct Factors {
  const float* values;
  int64_t rows, row_step, terms, term_step;
};

// out = out * fades + x @ panel, or without fades only the last.
template <int kRows, int kVectors>
FOOTHILL_KERNEL void multiply_tile(const Factors x, const float* panel, const Floats* fades,
                                   float* out) {
  Tile<Floats, kRows, kVectors> tile;
  const float* values = x.values;
#pragma GCC unroll 2
  for (int64_t term = 0; term < x.terms; ++term, panel += kPanelPitch, values += x.term_step) {
    SomeFloats<kVectors> row;
    unrolled<kVectors>(
        [&](auto v) { row[v] = as_floats(in_register(load(kInts, panel + v * kLanes))); });
    tile.template step<FloatDot>(row, [&](int r) { return values + r * x.row_step; });
  }
  if (fades != nullptr) {
    tile.each([&](Floats& sum, int r, int64_t lane) {
      sum = hn::MulAdd(load(kFloats, out + r * kPanelPitch + lane), fades[lane / kLanes], sum);
    });
  }
  tile.each([&](Floats sum, int r, int64_t lane) { store(sum, out + r * kPanelPitch + lane); });
}

template <int kVectors>
void multiply(const Factors& x, const float* panel, const Floats* fades, float* out) {
  for_each_tile<kTileRows>(x.rows, [&](int64_t first, auto rows) {
    Factors own = x;
    own.values += first * x.row_step;
    multiply_tile<rows(), kVectors>(own, panel, fades, out + first * kPanelPitch);
  });
}

// Turns the scores into weights, and gives the factors of the sums so far.
template <int kVectors>
FOOTHILL_KERNEL void weigh(float* scores, const float* bias, int64_t count, float* peaks,
                           float* totals, Floats* fades) {
  const auto each = [](const auto& use) {
    unrolled<kVectors>([&](auto v) { use(v, v * kLanes); });
  };
  SomeFloats<kVectors> highest, gaps, sums;
  each([&](auto v, int64_t lane) { highest[v] = load(kFloats, peaks + lane); });
  for (int64_t row = 0; row < count * kPanelPitch; row += kPanelPitch) {
    each([&](auto v, int64_t lane) {
      Floats score = load(kFloats, scores + row + lane);
      if (bias != nullptr) {
        score = biased(score, load(kFloats, bias + row + lane));
        store(score, scores + row + lane);
      }
      highest[v] = hn::Max(highest[v], score);
    });
  }
  sums.fill(splat(0.0F));
  for (float* row = scores; row < scores + count * kPanelPitch; row += kPanelPitch) {
    each([&](auto v, int64_t lane) { gaps[v] = hn::Sub(highest[v], load(kFloats, row + lane)); });
    const SomeFloats<kVectors> weights = weights_of(gaps);
    each([&](auto v, int64_t lane) {
      store(weights[v], row + lane);
      sums[v] = hn::Add(sums[v], weights[v]);
    });
  }
  each([&](auto v, int64_t lane) { gaps[v] = hn::Sub(highest[v], load(kFloats, peaks + lane)); });
  const SomeFloats<kVectors> factors = weights_of(gaps);
  each([&](auto v, int64_t lane) {
    fades[v] = factors[v];
    store(highest[v], peaks + lane);
    store(hn::MulAdd(load(kFloats, totals + lane), factors[v], sums[v]), totals + lane);
  });
}

}  // namespace

void attend_in_panels(const Softmax& softmax, const PanelStep& step) {
  alignas(kCacheLine) float scores[kStepKeys * kPanelPitch];
  for_each_tile<kTileVectors>(softmax.rows / kLanes, [&](int64_t first, auto vectors) {
    const int64_t lane = first * kLanes;
    Floats fades[vectors()];
    multiply<vectors()>({step.keys, step.count, step.key_pitch, softmax.width, 1},
                        softmax.queries + lane, nullptr, scores);
    weigh<vectors()>(scores, step.bias != nullptr ? step.bias + lane : nullptr, step.count,
                     softmax.peaks + lane, softmax.totals + lane, fades);
    multiply<vectors()>({step.values, softmax.value_width, 1, step.count, step.value_pitch}, scores,
                        fades, softmax.sums + lane);
  });
}

void add_index_scores(const float* queries, const float* weights, int64_t heads, int64_t width,
                      const float* panel, float* scores) {
  alignas(kCacheLine) float dots[kMostQueryRows * kPanelPitch];
  for (int64_t first = 0; first < heads; first += kMostQueryRows) {
    const int64_t count = std::min(kMostQueryRows, heads - first);
    for (int64_t lane = 0; lane < kStepKeys; lane += kTileWidth)
      multiply<kTileVectors>({queries + first * width, count, width, width, 1}, panel + lane,
                             nullptr, dots + lane);
    for (int64_t lane = 0; lane < kStepKeys; lane += kLanes) {
      Floats sum = load(kFloats, scores + lane);
      for (int64_t head = 0; head < count; ++head) {
        const Floats dot = load(kFloats, dots + head * kPanelPitch + lane);
        sum = hn::MulAdd(hn::IfThenZeroElse(hn::Lt(dot, splat(0.0F)), dot),
                         splat(weights[first + head]), sum);
      }
      store(sum, scores + lane);
    }
  }
}

}  // namespace fh::FOOTHILL_ISA
