// Nearly valid calls of the operators of an expert layer.
#pragma once

#include "sizes.h"

inline constexpr int64_t kExperts = 3, kChosen = 2;

inline aclTensorList* alone(Arguments& a, aclTensor* tensor) {
  return tensor == nullptr ? nullptr : a.list({tensor});
}

inline aclTensor* group_list(Arguments& a, int64_t type, int64_t rows) {
  if (type == 2) return a.tensor(ACL_INT64, {kExperts, 2}, 0, false, {0, 1, 2, rows - 1, 0, 0});
  return a.tensor(ACL_INT64, {kExperts}, 0, false, {1, 1 - type, rows - type});
}

// Counts down from `limit` - 1, again and again.
inline aclTensor* indices(Arguments& a, const Shape& shape, int64_t limit) {
  Shape values(foothill::element_count(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = limit - 1 - i % limit;
  return a.tensor(ACL_INT32, shape, 0, false, values);
}

struct Experts {
  aclTensor *x = nullptr, *weight = nullptr, *scale = nullptr, *token_scale = nullptr,
            *bias = nullptr;
  bool is_mx = false;
};

inline Experts quantized_experts(Arguments& a, const Sizes& s, int64_t n) {
  const auto weight = [&](aclDataType type) {
    return a.tensor(type, {kExperts, s.k, n}, tile_width(a), a.flag());
  };
  if (a.flag()) {
    const int64_t pairs = ceil_div(s.k, 64);
    const aclDataType type = mx_type(a);
    return {a.tensor(a.flag() ? type : mx_type(a), {s.m, s.k}),
            weight(type),
            a.tensor(ACL_FLOAT8_E8M0, {kExperts, pairs, n, 2}),
            a.tensor(ACL_FLOAT8_E8M0, {s.m, pairs, 2}),
            nullptr,
            true};
  }
  if (a.flag()) {
    return {a.tensor(ACL_INT8, {s.m, s.k}), weight(ACL_INT4),
            a.tensor(ACL_INT64, {kExperts, a.between(1, 2), n}), a.tensor(ACL_FLOAT, {s.m}),
            a.tensor(ACL_FLOAT, {kExperts, n})};
  }
  const aclDataType type = a.pick({ACL_INT8, ACL_INT8, ACL_INT4, ACL_FLOAT8_E4M3FN});
  return {a.tensor(type, {s.m, s.k}), weight(type), a.tensor(ACL_FLOAT, {kExperts, n}),
          a.tensor(ACL_FLOAT, {s.m})};
}

inline void grouped_matmul(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const int64_t list_type = a.between(0, 2);
  Experts e;
  aclTensor *antiquant_scale = nullptr, *antiquant_offset = nullptr;
  if (a.flag()) {
    e = quantized_experts(a, s, s.n);
  } else {
    const aclDataType weight_type = a.pick({type, ACL_INT8, ACL_INT4});
    e = {.x = a.tensor(type, {s.m, s.k}),
         .weight = a.tensor(weight_type, {kExperts, s.k, s.n}, tile_width(a), a.flag()),
         .bias = a.maybe(type == ACL_BF16 ? ACL_FLOAT : type, {kExperts, s.n})};
    if (weight_type != type) {
      const Shape table = a.flag() ? Shape{kExperts, s.n} : Shape{kExperts, 2, s.n};
      antiquant_scale = a.tensor(type, table), antiquant_offset = a.maybe(type, table);
    }
  }
  a.call(FOOTHILL_OP(aclnnGroupedMatmulV5), alone(a, e.x), alone(a, e.weight), alone(a, e.bias),
         alone(a, e.scale), nullptr, alone(a, antiquant_scale), alone(a, antiquant_offset),
         alone(a, e.token_scale), group_list(a, list_type, s.m), nullptr, nullptr, nullptr,
         a.number(2), a.number(0), a.number(list_type), a.number(0), nullptr,
         alone(a, a.tensor(type, {s.m, s.n})), nullptr, nullptr);
}

inline void grouped_fusions(Arguments& a, const Sizes& s) {
  const int64_t list_type = a.between(0, 1);
  const Experts e = quantized_experts(a, s, 2 * s.n);
  aclTensor* groups = group_list(a, list_type, s.m);
  if (a.flag()) {
    Shape rows(s.m);
    for (int64_t& row : rows) row = a.between(0, 1);
    return a.call(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRoutingV3), e.x, e.weight, e.scale, e.bias,
                  nullptr, nullptr, nullptr, e.token_scale, groups, a.maybe(ACL_BF16, {1, 2 * s.n}),
                  a.tensor(ACL_FLOAT, {s.m}), a.tensor(ACL_INT64, {s.m}, 0, false, rows),
                  a.number(0), 1.0F, a.number(1), a.bent(), a.bent(), a.number(list_type), nullptr,
                  a.tensor(ACL_FLOAT, {2, 2 * s.n}));
  }
  const int64_t mode = e.is_mx ? 2 : 0;
  a.call(FOOTHILL_OP(aclnnGroupedMatmulSwigluQuantV2), e.x, alone(a, e.weight), alone(a, e.scale),
         alone(a, e.bias), nullptr, e.token_scale, nullptr, groups, a.number(mode), a.number(0),
         a.number(mode), a.number(list_type), nullptr,
         a.tensor(e.is_mx ? mx_type(a) : ACL_INT8, {s.m, s.n}),
         e.is_mx ? a.tensor(ACL_FLOAT8_E8M0, {s.m, ceil_div(s.n, 64), 2})
                 : a.tensor(ACL_FLOAT, {s.m}));
}

inline void gating(Arguments& a, const Sizes& s) {
  const aclDataType type = a.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
  const int64_t k = a.between(1, 4), groups = a.between(1, 4);
  aclTensor *x = a.tensor(type, {s.m, groups * s.n}), *weights = a.tensor(type, {s.m, k}),
            *experts = a.tensor(ACL_INT32, {s.m, k});
  if (a.flag()) {
    return a.call(FOOTHILL_OP(aclnnMoeGatingTopKSoftmax), x, a.maybe(ACL_BOOL, {s.m}), a.number(k),
                  weights, experts, a.tensor(ACL_INT32, {s.m, k}));
  }
  a.call(FOOTHILL_OP(aclnnMoeGatingTopK), x, a.maybe(type, {groups * s.n}), a.number(k),
         a.number(a.between(1, groups)), a.number(groups), a.number(a.between(0, 1)), a.number(0),
         a.number(a.between(0, 1)), a.flag(), a.real(1), a.real(0), weights, experts,
         a.tensor(ACL_FLOAT, {s.m, groups * s.n}));
}

inline void sorting(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const int64_t rows = s.m * kChosen;
  aclTensor *x = a.tensor(type, {s.m, s.k}), *experts = indices(a, {s.m, kChosen}, kExperts),
            *index = a.tensor(ACL_INT32, {rows});
  switch (a.between(0, 5)) {
    case 0:
      return a.call(FOOTHILL_OP(aclnnMoeInitRouting), x, indices(a, {s.m, kChosen}, rows), experts,
                    a.number(s.m), a.tensor(type, {rows, s.k}), index, a.tensor(ACL_INT32, {rows}));
    case 1:
      return a.call(FOOTHILL_OP(aclnnMoeTokenPermute), x, experts, a.number(0), a.bent(),
                    a.tensor(type, {rows, s.k}), index);
    case 2:
      return a.call(FOOTHILL_OP(aclnnMoeComputeExpertTokens),
                    a.tensor(ACL_INT32, {4}, 0, false, {0, 2, 2, 3}), a.number(kExperts),
                    a.tensor(ACL_INT32, {kExperts}));
    default: break;
  }
  const int64_t mode = a.pick({-1, 0, 1, 3, 9}), padded = a.between(0, 3) / 3,
                first = padded != 0 ? 0 : a.between(0, 1), pairs = ceil_div(s.k, 64);
  const aclDataType out = mode < 0    ? type
                          : mode == 3 ? ACL_FLOAT8_E4M3FN
                          : mode == 9 ? ACL_FLOAT4_E2M1
                                      : ACL_INT8;
  a.call(FOOTHILL_OP(aclnnMoeInitRoutingV3), x, experts,
         mode == 0   ? a.tensor(ACL_FLOAT, {1})
         : mode == 1 ? a.maybe(ACL_FLOAT, {kExperts - first, s.k})
                     : nullptr,
         mode == 0 ? a.tensor(ACL_FLOAT, {1}) : nullptr, a.number(-1),
         a.number(padded != 0 ? 1 : -1), a.number(kExperts), a.number(padded), a.number(1), true,
         a.number(mode), a.array({a.number(first), a.number(kExperts)}), a.number(0),
         a.tensor(out, padded != 0 ? Shape{kExperts, 1, s.k} : Shape{rows, s.k}), index,
         a.tensor(ACL_INT64, {kExperts - first}),
         mode == 1   ? a.tensor(ACL_FLOAT, {padded != 0 ? kExperts : rows})
         : mode == 3 ? a.tensor(ACL_FLOAT8_E8M0, {rows, 2 * pairs})
         : mode == 9 ? a.tensor(ACL_FLOAT8_E8M0, {rows, pairs, 2})
                     : nullptr);
}

inline void combining(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const int64_t rows = s.m * kChosen, mode = a.between(0, 3);
  aclTensor *index = indices(a, {rows}, rows), *weights = a.tensor(type, {s.m, kChosen}),
            *out = a.tensor(type, {s.m, s.k});
  if (a.flag()) {
    return a.call(FOOTHILL_OP(aclnnMoeTokenUnpermute), a.tensor(type, {rows, s.k}), index, weights,
                  a.bent(), nullptr, out);
  }
  a.call(FOOTHILL_OP(aclnnMoeFinalizeRoutingV2),
         a.tensor(type, mode % 2 == 1 ? Shape{kExperts, s.m, s.k} : Shape{rows, s.k}), index,
         a.maybe(type, {s.m, s.k}), a.maybe(type, {s.m, s.k}), a.maybe(type, {kExperts, s.k}),
         weights, indices(a, {s.m, kChosen}, kExperts), a.number(mode), out);
}

inline void norms(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const Shape shape = s.batched({s.m, s.k});
  aclTensor *x1 = a.tensor(type, shape, 0, a.flag()), *x2 = a.tensor(type, shape),
            *gamma = a.tensor(type, {s.k}), *sum = a.tensor(type, shape);
  switch (a.between(0, 2)) {
    case 0:
      return a.call(FOOTHILL_OP(aclnnAddRmsNorm), x1, x2, gamma, a.real(1e-6),
                    a.tensor(type, shape), a.tensor(ACL_FLOAT, s.batched({s.m, 1})), sum);
    case 1:
      return a.call(FOOTHILL_OP(aclnnAddRmsNormDynamicQuantV2), x1, x2, gamma, a.maybe(type, {s.k}),
                    a.maybe(type, {s.k}), a.maybe(type, {s.k}), a.real(1e-6), nullptr,
                    a.tensor(ACL_INT8, shape), a.tensor(ACL_INT8, shape), sum,
                    a.tensor(ACL_FLOAT, s.batched({s.m})), a.tensor(ACL_FLOAT, s.batched({s.m})));
    default:
      return a.call(FOOTHILL_OP(aclnnAddRmsNormQuantV2), x1, x2, gamma, a.tensor(ACL_FLOAT, {s.k}),
                    a.maybe(ACL_FLOAT, {s.k}), a.maybe(ACL_INT32, {s.k}), nullptr,
                    a.maybe(type, {s.k}), a.number(-1), a.real(1e-6), a.flag(),
                    a.tensor(ACL_INT8, shape), a.tensor(ACL_INT8, shape), sum,
                    a.maybe(type, shape));
  }
}

inline void static_quant(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a), codes = a.pick({ACL_INT8, ACL_INT4, ACL_FLOAT8_E4M3FN});
  const Shape shape = s.batched({s.m, s.k});
  const int64_t axis = -a.between(1, 2), length = a.flag() ? 1 : axis == -1 ? s.k : s.m;
  switch (a.between(0, 4)) {
    case 0:
      return a.call(FOOTHILL_OP(aclnnAscendQuantV3), a.tensor(type, shape, 0, a.flag()),
                    a.tensor(type, {length}), a.maybe(type, {length}), a.flag(), a.text("round"),
                    static_cast<int32_t>(a.number(codes)), static_cast<int32_t>(a.number(axis)),
                    a.tensor(codes, shape));
    case 1:
      return a.call(FOOTHILL_OP(aclnnQuantize), a.tensor(type, shape),
                    a.tensor(ACL_FLOAT, {length}), a.maybe(ACL_INT32, {length}), codes,
                    static_cast<int32_t>(a.number(axis)), a.tensor(codes, shape));
    case 2:
      return a.call(FOOTHILL_OP(aclnnAscendAntiQuant), a.tensor(codes, shape),
                    a.tensor(ACL_FLOAT, {length}), a.maybe(ACL_FLOAT, {length}), a.number(type),
                    a.flag(), a.tensor(type, shape));
    case 3:
      return a.call(FOOTHILL_OP(aclnnSwiGlu), a.tensor(type, {2 * s.m, 2 * s.k}), a.number(axis),
                    a.tensor(type, axis == -1 ? Shape{2 * s.m, s.k} : Shape{s.m, 2 * s.k}));
    default:
      return a.call(FOOTHILL_OP(aclnnDynamicQuantV3), a.tensor(type, shape), nullptr, nullptr,
                    a.number(codes), true, a.text("perchannel"), a.tensor(codes, shape),
                    a.tensor(ACL_FLOAT, s.batched({s.k})), nullptr);
  }
}
