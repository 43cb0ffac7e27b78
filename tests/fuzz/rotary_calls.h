// Nearly valid calls of the rotary embeddings, the cache and the sampler.
#pragma once

#include "expert_calls.h"

inline void rotations(Arguments& a, const Sizes& s) {
  const aclDataType type = a.flag() ? ACL_FLOAT : half_type(a);
  const int64_t heads = a.between(1, 3), pairs = a.pick<int64_t>({32, s.n}),
                size = 2 * pairs + a.pick({0, 0, 2});
  const auto floats = [&](const Shape& shape) { return a.tensor(type, shape, 0, a.bent()); };
  const auto whole = [&] { return floats({2, s.m, heads, size}); };
  const auto rows = [&] { return floats({s.m, heads * size}); };
  const auto angles = [&](int64_t width) {
    return floats({2, a.pick<int64_t>({1, s.m}), 1, width});
  };
  switch (a.between(0, 5)) {
    case 0:
      return a.call(FOOTHILL_OP(aclnnRotaryPositionEmbeddingV2), whole(), angles(size),
                    angles(size), a.number(a.between(0, 3)), a.maybe(type, {size, size}), whole());
    case 1:
      return a.call(FOOTHILL_OP(aclnnApplyRotaryPosEmbV2), whole(), whole(), angles(2 * pairs),
                    angles(2 * pairs), a.number(1),
                    a.text(a.pick({"half", "interleave", "quarter"})));
    case 2:
      return a.call(FOOTHILL_OP(aclnnInterleaveRope), whole(), floats({2, 1, heads, 64}),
                    floats({2, 1, heads, 64}), whole());
    case 3: {
      const bool has_sections = a.flag();
      const int64_t second = a.between(0, pairs);
      return a.call(FOOTHILL_OP(aclnnRopeWithSinCosCacheV2),
                    indices(a, has_sections ? Shape{3, s.m} : Shape{s.m}, 5), rows(), rows(),
                    floats({5, 2 * pairs}),
                    a.array(has_sections ? Shape{a.number(0), second, pairs - second} : Shape()),
                    a.number(size), a.flag(), a.number(a.between(0, 1)), rows(), rows());
    }
    case 4: {
      const bool has_sines = a.flag();
      return a.call(FOOTHILL_OP(foothillRopeInPlace), a.flag() ? indices(a, {s.m}, s.m) : nullptr,
                    rows(), floats({s.m, heads, size}),
                    floats({s.m, has_sines ? pairs : 2 * pairs}),
                    has_sines ? floats({s.m, pairs}) : nullptr, a.number(size), a.flag());
    }
    default:
      return a.call(FOOTHILL_OP(foothillSplitRmsNormRope), floats({s.m, 3 * heads * size}),
                    indices(a, {s.m}, 5), floats({5, 2 * pairs}), floats({size}), floats({size}),
                    a.maybe(type, {size}), a.maybe(ACL_FLOAT, {size}), a.real(1e-6), rows(), rows(),
                    rows());
  }
}

inline void paged_cache(Arguments& a, const Sizes& s) {
  const aclDataType type = a.pick({ACL_BF16, ACL_INT8, ACL_FLOAT});
  const int64_t tile = type == ACL_INT8 ? 32 : 16, form = a.between(0, 2), size = a.between(1, 9);
  const auto rows = [&] { return a.tensor(type, {s.m, 2, s.k}, 0, a.bent()); };
  const auto cache = [&] {
    return a.tensor(type, form == 0   ? Shape{3, size, 2, s.k}
                          : form == 1 ? Shape{3, 2 * s.k / tile, size, tile}
                                      : Shape{3, 2, s.k / tile, size, tile});
  };
  char* mode = a.text(form == 0 ? "Norm" : "PA_NZ");
  if (a.flag())
    return a.call(FOOTHILL_OP(aclnnScatterPaKvCache), rows(), cache(), indices(a, {s.m}, 3 * size),
                  rows(), cache(), nullptr, nullptr, nullptr, mode, a.text("None"),
                  a.array({1, a.number(1)}), nullptr);
  a.call(FOOTHILL_OP(aclnnGatherPaKvCache), cache(), cache(), indices(a, {2, 10}, 4),
         a.tensor(ACL_INT64, {2}, 0, false, {0, s.m}), rows(), rows(),
         a.flag() ? indices(a, {2}, 2 * size) : nullptr, mode, a.flag());
}

inline void latent_cache(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a), cached = a.pick({type, ACL_INT8});
  const int64_t kind = a.between(0, 4), size = a.between(1, 9);
  const auto rows = [&](int64_t width) { return a.tensor(type, {2, 1, s.m, width}); };
  const auto cache = [&](int64_t width) {
    return a.tensor(cached, kind == 0 ? Shape{2, 1, size, width} : Shape{2, size, 1, width});
  };
  const auto scale = [&](int64_t width) {
    return cached == type ? nullptr : a.tensor(ACL_FLOAT, {width});
  };
  const Shape index = kind == 0 ? Shape{2, s.m} : Shape{2 * (kind < 3 ? s.m : ceil_div(s.m, size))};
  a.call(FOOTHILL_OP(aclnnKvRmsNormRopeCache), rows(576), a.tensor(type, {512}), rows(64), rows(64),
         a.tensor(ACL_INT64, index, 0, false, Shape(2 * s.m, kind == 0 ? 0 : size)), cache(64),
         cache(512), scale(64), scale(512), nullptr, nullptr, a.real(1e-6),
         a.text(std::array{"Norm", "PA", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ"}[kind]), a.flag(),
         rows(64), rows(512));
}

inline void sampling(Arguments& a, const Sizes& s) {
  const aclDataType type = a.flag() ? ACL_FLOAT : half_type(a);
  a.call(FOOTHILL_OP(aclnnApplyTopKTopP), a.tensor(type, {s.m, s.k}, 0, a.flag()),
         a.maybe(type, {s.m}),
         a.flag() ? a.tensor(ACL_INT32, {s.m}, 0, false, Shape(s.m, s.n)) : nullptr,
         a.tensor(type, {s.m, s.k}, 0, a.flag()));
}
