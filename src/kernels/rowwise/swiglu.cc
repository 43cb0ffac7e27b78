#include <bit>

#include "kernels/entries.h"
#include "kernels/simd/exponential.h"

namespace fh::FOOTHILL_ISA {
namespace {

template <aclDataType kType, bool kBiased, typename Lanes>
HWY_INLINE Floats dequantize(const GluInput& input, int64_t i, Lanes lanes) {
  if constexpr (kType != ACL_INT32) {
    return load_floats<kType>(input.x, i, lanes);
  } else {
    auto sums = load(kWords, input.x + i * 4, lanes);
    if (kBiased && input.integer_bias != nullptr)
      sums = hn::Add(sums, load(kWords, input.integer_bias + i * 4, lanes));
    const Floats v =
        hn::Mul(hn::Mul(to_floats(as_ints(sums)), load(kFloats, input.column_scales + i, lanes)),
                splat(input.row_scale));
    return kBiased && input.bias != nullptr ? hn::Add(v, load(kFloats, input.bias + i, lanes)) : v;
  }
}

// These keep a NaN in v, which Min and Max need not.
HWY_INLINE Floats at_most(Floats v, Floats limit) {
  return hn::IfThenElse(hn::Gt(v, limit), limit, v);
}
HWY_INLINE Floats at_least(Floats v, Floats limit) {
  return hn::IfThenElse(hn::Lt(v, limit), limit, v);
}

// How many lanes of the first and the second vector a run of pairs fills.
HWY_INLINE std::pair<Whole, Whole> split_pairs(Whole /*pairs*/) { return {}; }
HWY_INLINE std::pair<int64_t, int64_t> split_pairs(int64_t pairs) {
  return {std::min(2 * pairs, kLanes), std::max<int64_t>(2 * pairs - kLanes, 0)};
}

// Three stages, each a few vectors behind the last. From load to store the chain of operations is
// too long for a processor to overlap with the next one, and separate passes would leave the
// divider and the memory idle in turn.
constexpr int64_t kLag = 8 * kLanes, kRing = 4 * kLag;
// To a step of the plain variant. The others are too rare to repay the time it takes to compile.
#if HWY_TARGET == HWY_EMU128
constexpr int kMostVectors = 1;
#else
constexpr int kMostVectors = 4;
#endif

enum class Variant { kPlain, kClamped, kInterleaved };

template <aclDataType kType, bool kBiased, Variant kVariant>
FOOTHILL_KERNEL float activate_row(const GluRow row, int64_t count, float* out) {
  constexpr bool kClamped = kVariant != Variant::kPlain,
                 kInterleaved = kVariant == Variant::kInterleaved;
  constexpr int64_t kStepBytes = bits_of(kType) / (kInterleaved ? 4 : 8);
  alignas(kCacheLine) float gates[kRing], linears[kRing], denominators[kRing];
  const auto slot = [](int64_t i) { return i & (kRing - 1); };
  const uint8_t* next_gate = row.gate.x + row.next_row;
  const uint8_t* next_linear =
      kInterleaved ? next_gate + kLanes * kStepBytes / 2 : row.linear.x + row.next_row;
  Ints peak = splat(0);

  const auto fetch = [&](int64_t i, auto vectors) {
    if (row.pages != nullptr)
      row.pages->advance<ceil_div(vectors * kLanes * bits_of(kType) / 4, kCacheLine)>();
    unrolled<ceil_div(vectors * kLanes * kStepBytes, kCacheLine)>([&](auto line) {
      if (row.pages == nullptr) {
        for (const uint8_t* next : {next_gate, next_linear})
          prefetch(next + i * kStepBytes + line * kCacheLine, row.prefetch_near);
      }
      if (!kInterleaved && !row.prefetch_near) {
        prefetch(row.gate.x + (i + 2 * kLag) * kStepBytes + line * kCacheLine, true);
        prefetch(row.linear.x + i * kStepBytes + line * kCacheLine, true);
      }
    });
  };
  // Each stage takes the vectors from `first` on, which lie side by side in the rings.
  const auto read = [&](int64_t first, auto vectors, auto lanes) {
    unrolled<vectors>([&](auto v) {
      const int64_t i = first + v * kLanes, at = slot(first) + v * kLanes;
      Floats gate;
      if constexpr (kInterleaved) {
        const auto [low_lanes, high_lanes] = split_pairs(lanes);
        const Floats low = dequantize<kType, kBiased>(row.gate, 2 * i, low_lanes);
        const Floats high = dequantize<kType, kBiased>(row.gate, 2 * i + low_lanes, high_lanes);
        gate = hn::ConcatEven(kFloats, high, low);
        store(hn::ConcatOdd(kFloats, high, low), linears + at);
      } else {
        gate = dequantize<kType, kBiased>(row.gate, i, lanes);
      }
      store(kClamped ? at_most(gate, splat(row.limit)) : gate, gates + at);
    });
  };
  const auto exponentiate = [&](int64_t first, auto vectors) {
    SomeFloats<vectors> z;
    unrolled<vectors>([&](auto v) {
      const Floats gate = load(kFloats, gates + slot(first) + v * kLanes);
      z[v] = kClamped ? hn::Mul(gate, splat(row.alpha)) : gate;
    });
    auto results = sigmoid_denominators(z);
    unrolled<vectors>([&](auto v) {
      store(kClamped ? hn::IfThenElse(hn::Eq(z[v], z[v]), results[v], z[v]) : results[v],
            denominators + slot(first) + v * kLanes);
    });
  };
  const auto write = [&](int64_t first, auto vectors, auto lanes) {
    SomeFloats<vectors> results;
    unrolled<vectors>([&](auto v) {
      const int64_t at = slot(first) + v * kLanes;
      Floats linear = kInterleaved
                          ? load(kFloats, linears + at)
                          : dequantize<kType, kBiased>(row.linear, first + v * kLanes, lanes);
      if constexpr (kClamped)
        linear = hn::Add(at_least(at_most(linear, splat(row.limit)), splat(-row.limit)),
                         splat(row.linear_bias));
      results[v] =
          hn::Mul(quotient_of(load(kFloats, gates + at), load(kFloats, denominators + at)), linear);
    });
    if (row.smoothing != nullptr) {
      unrolled<vectors>([&](auto v) {
        results[v] = hn::Mul(results[v], load(kFloats, row.smoothing + first + v * kLanes, lanes));
      });
    }
    unrolled<vectors>([&](auto v) {
      store(results[v], out + first + v * kLanes, lanes);
      // As integers, magnitudes are ordered with NaN above Inf.
      peak = hn::Max(peak, keep(magnitude_bits(results[v]), lanes));
    });
  };

  constexpr std::integral_constant<int, 1> kOne;
  constexpr std::integral_constant<int, kClamped ? 1 : kMostVectors> kVectors;
  constexpr int64_t kStep = kVectors * kLanes;
  const int64_t whole = count / kStep * kStep;
  for (int64_t front = 0; front < whole + 2 * kLag; front += kStep) {
    // While all three stages run, the divisions come in two halves, so that fewer wait at once.
    if constexpr (kVectors > 1) {
      constexpr std::integral_constant<int, kVectors / 2> kHalf;
      for (; front >= 2 * kLag && front < whole; front += kStep) {
        write(front - 2 * kLag, kHalf, Whole());
        exponentiate(front - kLag, kVectors);
        write(front - 2 * kLag + kStep / 2, kHalf, Whole());
        fetch(front, kVectors);
        read(front, kVectors, Whole());
      }
    }
    if (front < whole) {
      fetch(front, kVectors);
      read(front, kVectors, Whole());
    }
    if (front >= kLag && front < whole + kLag) exponentiate(front - kLag, kVectors);
    if (front >= 2 * kLag) write(front - 2 * kLag, kVectors, Whole());
  }
  for_each_vector(count - whole, [&](int64_t i, auto lanes) {
    fetch(whole + i, kOne);
    read(whole + i, kOne, lanes);
    exponentiate(whole + i, kOne);
    write(whole + i, kOne, lanes);
  });
  return std::bit_cast<float>(largest_lane(peak));
}

template <aclDataType kType, bool kBiased>
float activate_typed(const GluRow& row, int64_t count, float* out) {
  if (row.interleaved) return activate_row<kType, kBiased, Variant::kInterleaved>(row, count, out);
  if (row.clamped) return activate_row<kType, kBiased, Variant::kClamped>(row, count, out);
  return activate_row<kType, kBiased, Variant::kPlain>(row, count, out);
}

}  // namespace

float swiglu(const GluRow& row, int64_t count, float* out) {
  const bool biased = row.gate.integer_bias != nullptr || row.gate.bias != nullptr;
  if (row.type == ACL_INT32)
    return (biased ? activate_typed<ACL_INT32, true> : activate_typed<ACL_INT32, false>)(row, count,
                                                                                         out);
  // Only the plain form takes FLOAT.
  if (row.type == ACL_FLOAT)
    return activate_row<ACL_FLOAT, false, Variant::kPlain>(row, count, out);
  float peak = 0;
  for_type<kHalfTypes>(row.type,
                       [&](auto type) { peak = activate_typed<type(), false>(row, count, out); });
  return peak;
}

}  // namespace fh::FOOTHILL_ISA
