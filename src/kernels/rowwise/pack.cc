#include "kernels/entries.h"
#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {
namespace {

// A float is cut to its sign, exponent and first fraction bit; unless that is an E2M1 value the
// code is 0.
HWY_INLINE Ints cut_to_e2m1(Ints bits) {
  constexpr int kHalf = 126 * 2;  // The cut magnitudes of 0.5, then 0.75, 1, 1.5 ... 6.
  const Ints cut = hn::And(hn::ShiftRight<22>(bits), splat(0x1FF));
  const Ints step = hn::Sub(cut, splat(kHalf));
  const auto on_grid =
      hn::AndNot(hn::Eq(step, splat(1)), hn::Eq(hn::And(step, splat(~7)), splat(0)));
  const Ints sign = hn::And(hn::ShiftRight<31>(bits), splat(8));
  return hn::IfThenElse(on_grid, hn::Or(hn::Max(step, splat(1)), sign),
                        hn::IfThenElseZero(hn::Eq(cut, splat(0)), sign));
}

}  // namespace

FOOTHILL_KERNEL void pack_nibbles(aclDataType from_type, const uint8_t* from, int64_t count,
                                  uint8_t* to) {
  constexpr int64_t kLookahead = 2048;
  const bool floats = from_type == ACL_FLOAT;
  write_codes<4, false>(count, to, [&](int64_t i, auto lanes) {
    __builtin_prefetch(from + i * 4 + kLookahead);
    const Ints words = load(kInts, from + i * 4, lanes);
    return floats ? cut_to_e2m1(words) : hn::And(words, splat(15));
  });
}

FOOTHILL_KERNEL void widen_int4(const uint8_t* pairs, int64_t count, uint8_t* out) {
  const hn::ScalableTag<uint16_t> wide;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  const Bytes values = load_table(nibble_table<ACL_INT4>(1, 0));
  const auto widened = [&](auto bytes) {
    const auto words = hn::PromoteTo(wide, bytes);
    return look_up(values, low_nibbles(as_ints(hn::Or(words, hn::ShiftLeft<4>(words)))));
  };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    store(widened(load(narrow, pairs + i / 2)), out + i);
  if (i < count) {
    const Ints last = widened(load(narrow, pairs + i / 2, (count - i + 1) / 2));
    store(hn::BitCast(kBytes, last), out + i, count - i);
  }
}

}  // namespace fh::FOOTHILL_ISA
