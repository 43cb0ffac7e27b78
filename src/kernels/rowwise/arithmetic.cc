// The float stages of the norms, the static quantizers and the routing.
#include <bit>

#include "kernels/entries.h"
#include "kernels/simd/exponential.h"
#include "kernels/simd/steps.h"

namespace fh::FOOTHILL_ISA {
namespace {

template <aclDataType kFrom, size_t kVectors, typename Lanes>
HWY_INLINE std::array<Floats, kVectors> affine_at(const Affine& how, int64_t i, Lanes lanes) {
  std::array<Floats, kVectors> v;
  unrolled<kVectors>([&](auto j) {
    if constexpr (kFrom == ACL_INT8) {
      const hn::Rebind<int8_t, std::remove_const_t<decltype(kInts)>> codes;
      const auto* x = static_cast<const uint8_t*>(how.x) + i + j * kLanes;
      v[j] = to_floats(hn::PromoteTo(kInts, load(codes, x, lanes)));
    } else {
      v[j] = hn::Mul(load_floats<kFrom>(how.x, i + j * kLanes, lanes), splat(how.factor));
    }
  });
  const auto apply = [&](const float* table, const auto& combine) {
    if (table == nullptr) return;
    unrolled<kVectors>(
        [&](auto j) { v[j] = combine(v[j], load(kFloats, table + i + j * kLanes, lanes)); });
  };
  const auto multiply = [](Floats a, Floats b) { return hn::Mul(a, b); };
  const auto add = [](Floats a, Floats b) { return hn::Add(a, b); };
  apply(how.scales, multiply);
  apply(how.offsets, add);
  if (how.divides) {
    apply(how.last_scales, [](Floats a, Floats b) { return quotient_of(a, b); });
  } else {
    apply(how.last_scales, multiply);
  }
  apply(how.last_offsets, add);
  return v;
}

template <aclDataType kFrom, aclDataType kTo>
FOOTHILL_KERNEL float affine_row(const Affine how, int64_t count, const Target out) {
  Ints peak = splat(0);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    if (how.next_row != 0) prefetch_step<kFrom>(how.x, i, how.next_row);
    if (kFrom == ACL_FLOAT && how.upcoming != nullptr) prefetch_step<ACL_BF16>(how.upcoming, i, 0);
    if (kTo != ACL_FLOAT && !out.past_cache) prefetch_step<kTo, true>(out.bytes, i, 2048);
    FourFloats v = affine_at<kFrom, 4>(how, i, Whole());
    store_step<kTo>(v, out, i);
    if constexpr (kTo == ACL_FLOAT)
      unrolled<4>([&](auto j) { peak = hn::Max(peak, magnitude_bits(v[j])); });
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    const Floats v = affine_at<kFrom, 1>(how, i, lanes)[0];
    if constexpr (kTo == ACL_INT8) {
      store_codes<8>(IntegerEncoder<8>()(v), out.bytes, i, lanes);
    } else {
      store_floats<kTo>(v, out.bytes, i, lanes);
    }
    peak = hn::Max(peak, keep(magnitude_bits(v), lanes));
  }
  return std::bit_cast<float>(largest_lane(peak));
}

template <aclDataType kType>
FOOTHILL_KERNEL float sum_typed_squares(const Residual row, int64_t count, float* out) {
  // In pieces, so that the error does not grow with a long row.
  constexpr int64_t kPiece = 64 * kLanes, kAhead = 4096;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(i + kPiece, count);
    SomeFloats<2> sums;  // One would make each vector wait for the last.
    sums.fill(splat(0.0F));
    const auto add = [&](Floats v, Floats& sum, int64_t at, auto lanes) {
      store(v, out + at, lanes);
      sum = hn::MulAdd(v, v, sum);
    };
    for (; i + kStep <= end; i += kStep) {
      prefetch_step<kType>(row.x1, i, kAhead);
      FourFloats v;
      unrolled<4>([&](auto j) { v[j] = load_floats<kType>(row.x1, i + j * kLanes); });
      if (row.x2 != nullptr) {
        prefetch_step<kType>(row.x2, i, kAhead);
        if (!row.sum.past_cache) prefetch_step<kType, true>(row.sum.bytes, i, 2048);
        unrolled<4>(
            [&](auto j) { v[j] = hn::Add(v[j], load_floats<kType>(row.x2, i + j * kLanes)); });
        FourFloats stored = store_step<kType>(v, row.sum, i);
        if (row.rounds) unrolled<4>([&](auto j) { v[j] = stored[j]; });
      }
      unrolled<4>([&](auto j) { add(v[j], sums[j % 2], i + j * kLanes, Whole()); });
    }
    for (; i < end; i += kLanes) {
      const int64_t lanes = std::min(kLanes, end - i);
      Floats v = load_floats<kType>(row.x1, i, lanes);
      if (row.x2 != nullptr) {
        v = hn::Add(v, load_floats<kType>(row.x2, i, lanes));
        store_floats<kType>(v, row.sum.bytes, i, lanes);
        if (row.rounds) v = rounded_to<kType>(v);
      }
      add(v, sums[0], i, lanes);
    }
    total += hn::GetLane(hn::SumOfLanes(kFloats, hn::Add(sums[0], sums[1])));
  }
  return static_cast<float>(total);
}

template <aclDataType kType>
FOOTHILL_KERNEL void add_typed_rows(const WeightedRows& rows, int64_t count, float* sums) {
  constexpr int64_t kSize = bits_of(kType) / 8;
  // Whole rows ahead, these would outgrow the first-level cache.
  const int64_t lead = std::min(2048 / kSize, count);
  const bool near = rows.prefetch_near;
  const auto add = [&](int64_t i, auto vectors, auto lanes) {
    SomeFloats<vectors> totals;
    unrolled<vectors>([&](auto j) {
      totals[j] = rows.starts ? splat(-0.0F) : load(kFloats, sums + i + j * kLanes, lanes);
    });
    for (const WeightedRow& row : rows.rows) {
      const uint8_t* ahead =
          i + lead < count ? row.x + (i + lead) * kSize : row.next + (i + lead - count) * kSize;
      unrolled<ceil_div(vectors * kLanes * kSize, kCacheLine)>(
          [&](auto line) { prefetch(ahead + line * kCacheLine, near); });
      unrolled<vectors>([&](auto j) {
        const Floats x = load_floats<kType>(row.x, i + j * kLanes, lanes);
        totals[j] = hn::Add(hn::Mul(x, splat(row.weight)), totals[j]);
      });
    }
    unrolled<vectors>([&](auto j) { store(totals[j], sums + i + j * kLanes, lanes); });
  };
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) add(i, std::integral_constant<int, 4>(), Whole());
  for (; i < count; i += kLanes)
    add(i, std::integral_constant<int, 1>(), std::min(kLanes, count - i));
}

}  // namespace

void add_rows(const WeightedRows& rows, int64_t count, float* sums) {
  for_type<kFloatTypes>(rows.type, [&](auto type) { add_typed_rows<type()>(rows, count, sums); });
}

float affine(const Affine& how, int64_t count, void* out) {
  float peak = 0;
  for_type<kFloatTypes>(how.type, [&](auto type) {
    peak = affine_row<type(), ACL_FLOAT>(how, count, {static_cast<uint8_t*>(out)});
  });
  return peak;
}

void narrowing_affine(const Affine& how, int64_t count, aclDataType out_type, Target out) {
  if (out_type == ACL_INT8)
    return for_type<kFloatTypes>(how.type,
                                 [&](auto type) { affine_row<type(), ACL_INT8>(how, count, out); });
  if (how.type == ACL_INT8)
    return for_type<kHalfTypes>(out_type,
                                [&](auto type) { affine_row<ACL_INT8, type()>(how, count, out); });
  for_type<kFloatTypes>(out_type,
                        [&](auto type) { affine_row<ACL_FLOAT, type()>(how, count, out); });
}

FOOTHILL_KERNEL void copy_past_cache(const uint8_t* from, int64_t bytes, uint8_t* to) {
  int64_t done = std::min<int64_t>(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  std::memcpy(to, from, done);
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
    unrolled<kCacheLine / sizeof(Ints)>([&](auto j) {
      put(load(kInts, from + done + j * sizeof(Ints)), to + done + j * sizeof(Ints), true);
    });
  }
  std::memcpy(to + done, from + done, bytes - done);
}

float sum_squares(const Residual& row, int64_t count, float* out) {
  float sum = 0;
  for_type<kFloatTypes>(row.type,
                        [&](auto type) { sum = sum_typed_squares<type()>(row, count, out); });
  return sum;
}

FOOTHILL_KERNEL void widen_ranges(const float* values, int64_t count, float* lowest,
                                  float* highest) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes);
    store(hn::Min(load(kFloats, lowest + i, lanes), v), lowest + i, lanes);
    store(hn::Max(load(kFloats, highest + i, lanes), v), highest + i, lanes);
  });
}

FOOTHILL_KERNEL void round_to_whole(RoundMode mode, float* values, int64_t count) {
  const Floats anchor = splat(0x1p23F), one = splat(1.0F);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes), size = hn::Abs(v);
    Floats whole = hn::Sub(hn::Add(size, anchor), anchor);
    if (!is_nearest(mode)) {
      whole = hn::Sub(whole, hn::IfThenElseZero(hn::Gt(whole, size), one));
      const Floats outward = mode == RoundMode::kCeil ? v : hn::Neg(v);
      if (mode != RoundMode::kTrunc)
        whole = hn::Add(whole, hn::IfThenElseZero(hn::Gt(outward, whole), one));
    }
    store(hn::IfThenElse(hn::Lt(size, anchor), hn::CopySign(whole, v), v), values + i, lanes);
  });
}

FOOTHILL_KERNEL void sigmoid(float* values, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats z = load(kFloats, values + i, lanes);
    const Floats v = quotient_of(splat(1.0F), sigmoid_denominators<1>({z})[0]);
    store(hn::IfThenElse(hn::Eq(z, z), v, z), values + i, lanes);
  });
}

FOOTHILL_KERNEL void softmax(float* values, int64_t count, float highest) {
  const Floats least = splat(86.0F);
  Floats sums = splat(0.0F);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats t = hn::Sub(splat(highest), load(kFloats, values + i, lanes));
    const Floats e = negative_exp_plus<1>({hn::Min(t, least)}, splat(0.0F))[0];
    const Floats v = hn::IfThenElse(hn::Eq(t, t), hn::IfThenElseZero(hn::Lt(t, least), e), t);
    store(v, values + i, lanes);
    sums = hn::Add(sums, as_floats(keep(as_ints(v), lanes)));
  });
  const Floats sum = hn::SumOfLanes(kFloats, sums);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    store(quotient_of(load(kFloats, values + i, lanes), sum), values + i, lanes);
  });
}

}  // namespace fh::FOOTHILL_ISA
