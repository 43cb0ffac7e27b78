// The one kernel of all rotary embeddings.
#include "kernels/entries.h"
#include "kernels/simd/steps.h"

namespace fh::FOOTHILL_ISA {
namespace {

// The first and the second value of a vector of pairs.
using PairedFloats = std::array<Floats, 2>;

// Two vectors of neighbours hold a vector of pairs. Calls use(vector, lanes) for both.
template <typename Use>
HWY_INLINE void for_neighbours(Whole lanes, const Use& use) {
  use(0, lanes), use(1, lanes);
}

template <typename Use>
HWY_INLINE void for_neighbours(int64_t lanes, const Use& use) {
  use(0, std::min(2 * lanes, kLanes));
  if (2 * lanes > kLanes) use(1, 2 * lanes - kLanes);
}

template <aclDataType kType, typename Lanes>
HWY_INLINE PairedFloats load_paired(const uint8_t* row, Pairing pairing, int64_t pairs, int64_t i,
                                    Lanes lanes) {
  if (pairing == Pairing::kNeighbours) {
    PairedFloats v{splat(0.0F), splat(0.0F)};
    for_neighbours(lanes, [&](int j, auto count) {
      v[j] = load_floats<kType>(row, 2 * i + j * kLanes, count);
    });
    return {hn::ConcatEven(kFloats, v[1], v[0]), hn::ConcatOdd(kFloats, v[1], v[0])};
  }
  const Floats first = load_floats<kType>(row, i, lanes);
  return {first, pairing == Pairing::kShared ? first : load_floats<kType>(row, pairs + i, lanes)};
}

template <aclDataType kType, typename Lanes>
HWY_INLINE void store_paired(PairedFloats v, uint8_t* row, Pairing pairing, int64_t pairs,
                             int64_t i, Lanes lanes) {
  if (pairing == Pairing::kHalves) {
    store_floats<kType>(v[0], row, i, lanes);
    store_floats<kType>(v[1], row, pairs + i, lanes);
    return;
  }
  const std::array<Ints, 2> zipped = zip(as_ints(v[0]), as_ints(v[1]));
  for_neighbours(lanes, [&](int j, auto count) {
    store_floats<kType>(as_floats(zipped[j]), row, 2 * i + j * kLanes, count);
  });
}

template <aclDataType kType, aclDataType kAngles>
FOOTHILL_KERNEL void rotate_typed(const Rotation how, const RotaryHeads heads) {
  constexpr int64_t kSize = bits_of(kType) / 8;
  const int64_t pairs = how.pairs;
  for (int64_t head = 0; head < heads.count; ++head) {
    const uint8_t* x = heads.x + head * heads.x_pitch;
    const uint8_t* cos = heads.cos + head * heads.cos_pitch;
    const uint8_t* sin = heads.sin + head * heads.sin_pitch;
    uint8_t* out = heads.out + head * heads.out_pitch;
    const auto turned = [&](int64_t i, auto lanes) -> PairedFloats {
      const PairedFloats v = load_paired<kType>(x, how.of_x, pairs, i, lanes);
      const PairedFloats c = load_paired<kAngles>(cos, how.of_angles, pairs, i, lanes);
      const PairedFloats s = load_paired<kAngles>(sin, how.of_angles, pairs, i, lanes);
      return {hn::Sub(hn::Mul(v[0], c[0]), hn::Mul(v[1], s[0])),
              hn::Add(hn::Mul(v[1], c[1]), hn::Mul(v[0], s[1]))};
    };
    const auto put_at = [&](PairedFloats v, int64_t i, auto lanes) {
      store_paired<kType>(v, out, how.of_out, pairs, i, lanes);
    };
    if (pairs >= kLanes) {
      // A part of a vector is slow to load, so the last vector overlaps the one before it. It is
      // computed first, since `out` may be x.
      const PairedFloats last = turned(pairs - kLanes, Whole());
      for (int64_t i = 0; i < pairs - kLanes; i += kLanes) put_at(turned(i, Whole()), i, Whole());
      put_at(last, pairs - kLanes, Whole());
    } else if (pairs > 0) {
      put_at(turned(0, pairs), 0, pairs);
    }
    if (out != x && heads.width > 2 * pairs)
      std::memmove(out + 2 * pairs * kSize, x + 2 * pairs * kSize,
                   (heads.width - 2 * pairs) * kSize);
  }
}

}  // namespace

void rotate(const Rotation& how, const RotaryHeads& heads) {
  for_type<kFloatTypes>(how.type, [&](auto type) {
    if (how.has_float_angles) return rotate_typed<type(), ACL_FLOAT>(how, heads);
    rotate_typed<type(), type()>(how, heads);
  });
}

}  // namespace fh::FOOTHILL_ISA
