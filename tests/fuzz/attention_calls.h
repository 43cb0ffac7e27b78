// Nearly valid calls of attention.
#pragma once

#include "expert_calls.h"

inline void fused_attention(Arguments& a, const Sizes& s) {
  const bool is_packed = a.flag(), is_paged = a.flag(), is_int8 = a.flag(), has_rope = a.bent();
  const aclDataType type = half_type(a), cache_type = is_int8 ? ACL_INT8 : type;
  const int64_t heads = 2 * a.between(1, 3),
                width = has_rope ? 128 : a.pick<int64_t>({s.n, 32, 64}), page = a.pick({1, 16}),
                pages = ceil_div(s.k, page), mode = a.between(0, 5);
  const auto like_query = [&](int64_t tokens, int64_t own_heads, int64_t own_width) {
    return is_packed ? Shape{2 * tokens, own_heads, own_width}
                     : Shape{2, tokens, own_heads, own_width};
  };
  const auto like_key = [&](int64_t own_width) {
    const int64_t tile = is_int8 ? 32 : 16;
    return a.tensor(cache_type,
                    !is_paged  ? like_query(s.k, 2, own_width)
                    : a.flag() ? Shape{3, page, 2 * own_width}
                               : Shape{3, 2, own_width / tile, page, tile},
                    0, a.bent());
  };
  const auto table = [&]() -> aclTensor* {
    const Shape shapes[] = {{2, width}, {2, s.k}, {2}, {2, 2, s.k}, {3, page}, {3, 2, page}};
    return is_int8 ? a.tensor(mode == 0 || mode == 2 ? type : ACL_FLOAT, shapes[mode]) : nullptr;
  };
  const auto lengths = [&](int64_t each, bool are_totals) {
    return a.array({a.number(each), a.number(are_totals ? 2 * each : each)});
  };
  const bool shifts = a.flag();
  a.call(FOOTHILL_OP(aclnnFusedInferAttentionScoreV4),
         a.tensor(type, like_query(s.m, heads, width)), alone(a, like_key(width)),
         alone(a, like_key(width)), is_packed ? nullptr : a.maybe(type, {1, heads, s.m, s.k}),
         a.maybe(ACL_BOOL, {2, s.m, s.k}), lengths(s.m, is_packed),
         lengths(s.k, is_packed && !is_paged), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
         nullptr, is_paged ? indices(a, {2, pages}, 3) : nullptr, nullptr, nullptr, table(),
         shifts ? table() : nullptr, table(), shifts ? table() : nullptr, nullptr, nullptr, nullptr,
         has_rope ? a.tensor(type, like_query(s.m, heads, 64)) : nullptr,
         has_rope ? like_key(64) : nullptr, nullptr, nullptr, a.maybe(ACL_BF16, {heads}),
         a.number(heads), a.real(1), a.number(s.n), a.number(0), a.text(is_packed ? "TND" : "BSND"),
         a.number(2), a.number(0), a.number(0), a.number(page), a.number(0), a.flag(),
         a.number(is_int8 ? mode : 0), a.number(is_int8 ? mode : 0), a.number(0),
         a.tensor(type, like_query(s.m, heads, width)),
         a.tensor(ACL_FLOAT, is_packed ? Shape{2 * s.m, heads, 1} : Shape{2, heads, s.m, 1}));
}

inline void atb_attention(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const auto rows = [&](int64_t heads) { return a.tensor(type, {s.m, heads, s.n}); };
  if (a.flag()) {
    return a.call(
        FOOTHILL_OP(foothillFlashAttention), rows(4), rows(2), rows(2),
        a.maybe(a.pick({ACL_FLOAT16, ACL_BOOL}), a.flag() ? Shape{s.m, s.m} : Shape{1, 1, 16, 16}),
        a.array({a.number(1), a.number(s.m - 1)}), a.real(1), a.number(4), a.number(2), rows(4));
  }
  const auto cache = [&] {
    return a.tensor(type, a.flag() ? Shape{3, 5, 2, s.n} : Shape{3, s.n / 8, 5, 16});
  };
  a.call(FOOTHILL_OP(foothillPagedAttention), rows(4), cache(), cache(), a.number(2), a.number(4),
         a.real(1), indices(a, {s.m, ceil_div(s.k, 5)}, 3), a.array(Shape(s.m, a.number(s.k))),
         rows(4));
}

inline void sparse_attention(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  const bool is_paged = a.flag(), indexes = a.flag();
  const int64_t width = indexes ? 128 : 512, heads = a.pick({1, 3, 17}), keys = s.k % 140;
  const auto like_key = [&](int64_t own) {
    return a.tensor(type, is_paged ? Shape{3, 5, 1, own} : Shape{keys, 1, own});
  };
  const auto lengths = [&](int64_t last) { return a.tensor(ACL_INT32, {2}, 0, false, {1, last}); };
  const auto with = [&](auto first, auto second, auto... more) {
    a.call(first, second, a.tensor(type, {s.m, heads, width}), like_key(width),
           is_paged ? indices(a, {2, ceil_div(keys, 5)}, 3) : nullptr, lengths(s.m), lengths(keys),
           a.text("TND"), a.text(is_paged ? "PA_BSND" : "TND"), a.number(a.pick({0, 3})), more...);
  };
  if (indexes) {
    return with(FOOTHILL_OP(foothillLightningIndexer), a.tensor(type, {s.m, heads}),
                a.tensor(ACL_INT32, {s.m, 1, s.n}), a.maybe(type, {s.m, 1, s.n}));
  }
  with(FOOTHILL_OP(foothillSparseFlashAttention), like_key(width),
       indices(a, {s.m, 1, s.n}, keys + 2), a.tensor(type, {s.m, heads, 64}), like_key(64),
       a.real(1), a.tensor(type, {s.m, heads, width}), a.tensor(ACL_FLOAT, {1, s.m, heads}),
       a.tensor(ACL_FLOAT, {1, s.m, heads}));
}
