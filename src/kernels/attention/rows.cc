// Brings rows into the form that attention multiplies.
#include "kernels/attention/common.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

template <aclDataType kType, bool kIsPlain>
FOOTHILL_KERNEL void widen_as(const Widening from, float* to, int64_t pitch) {
  for (int64_t row = 0; row < from.count; ++row, to += pitch) {
    const uint8_t* values = from.rows[row] + from.offset;
    for (int64_t byte = 0; from.upcoming != nullptr && byte < bytes_of(kType, from.columns);
         byte += kCacheLine)
      __builtin_prefetch(from.upcoming[row] + from.offset + byte, 0, 2);
    const bool repeats = !kIsPlain && from.repeats;
    const Floats only =
        splat(repeats ? hn::GetLane(load_cached<kType>(values, 0, int64_t{1})) : 0.0F);
    for_each_vector(from.columns, [&](int64_t i, auto lanes) {
      Floats v = repeats ? only : load_cached<kType>(values, i, lanes);
      if (!kIsPlain && from.combining != Combining::kStore) {
        const Floats old = load(kFloats, to + i, lanes);
        v = from.combining == Combining::kAdd ? hn::Add(old, v)
            : from.combining == Combining::kMultiply
                ? hn::Mul(old, v)
                : hn::IfThenElse(hn::Eq(v, splat(0.0F)), old, splat(kHidden));
      }
      store(v, to + i, lanes);
    });
  }
}

void widen(const Widening& from, float* to, int64_t pitch) {
  const bool is_plain = from.combining == Combining::kStore && !from.repeats;
  for_type<kCachedTypes>(from.type, [&](auto type) {
    (is_plain ? widen_as<type(), true> : widen_as<type(), false>)(from, to, pitch);
  });
}

FOOTHILL_KERNEL void transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns,
                               float* to, int64_t to_pitch) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += 4) {
      const Four words = transpose_words(
          reinterpret_cast<const uint8_t*>(from + row * from_pitch + column), 4 * from_pitch);
      unrolled<4>([&](auto w) { store(words[w], to + (column + w) * to_pitch + row); });
    }
  }
}

}  // namespace

extern constinit const AttentionKernels kAttention{widen, transpose, attend_directly,
                                                   attend_in_panels, add_index_scores};

}  // namespace fh::FOOTHILL_ISA
