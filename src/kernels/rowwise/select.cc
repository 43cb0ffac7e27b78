// The passes that find a row's largest values without sorting it.
#include <cmath>

#include "kernels/entries.h"
#include "kernels/simd/exponential.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL Partition partition(const float* values, int64_t count, float pivot, float* lower,
                                    float* upper) {
  Partition sizes{0, 0};
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes);
    const auto append = [&](auto chosen, float* part, int64_t& size) {
      if (lanes < kLanes) chosen = hn::And(chosen, hn::FirstN(kFloats, lanes));
      store(hn::Compress(v, chosen), part + size, lanes);
      size += hn::CountTrue(kFloats, chosen);
    };
    append(hn::Lt(v, splat(pivot)), lower, sizes.lower);
    append(hn::Gt(v, splat(pivot)), upper, sizes.upper);
  });
  return sizes;
}

FOOTHILL_KERNEL double sum_exponentials(const float* values, int64_t count, float highest) {
  // In pieces, so that the error does not grow with a long row.
  constexpr int64_t kPiece = 16 * kLanes;
  const Floats least = splat(86.0F);
  double total = 0;
  for (int64_t first = 0; first < count; first += kPiece) {
    Floats sums = splat(0.0F);
    for_each_vector(std::min(kPiece, count - first), [&](int64_t i, auto lanes) {
      const Floats t = hn::Sub(splat(highest), load(kFloats, values + first + i, lanes));
      const Floats e = negative_exp_plus<1>({hn::Min(hn::Abs(t), least)}, splat(0.0F))[0];
      const Floats counted = hn::IfThenElseZero(hn::Lt(t, least), e);
      sums = hn::Add(sums, as_floats(keep(as_ints(counted), lanes)));
    });
    total += hn::GetLane(hn::SumOfLanes(kFloats, sums));
  }
  return total;
}

FOOTHILL_KERNEL void drop_below(float* values, int64_t count, float least) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes);
    store(hn::IfThenElse(hn::Lt(v, splat(least)), splat(-INFINITY), v), values + i, lanes);
  });
}

}  // namespace fh::FOOTHILL_ISA
