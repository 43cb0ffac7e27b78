// A libFuzzer target over descriptors and arguments: any call either computes or refuses.
#include "attention_calls.h"
#include "expert_calls.h"
#include "rotary_calls.h"
#include "sizes.h"

namespace {

void swiglu(Arguments& a, const Sizes& s) {
  const aclDataType x_type = a.flag() ? ACL_INT32 : half_type(a),
                    type = a.flag() ? mx_type(a) : a.pick({ACL_INT8, ACL_HIFLOAT8});
  const bool integers = x_type == ACL_INT32, last = a.flag(), grouped = last && a.flag(),
             pairs = a.flag();
  const Shape x = s.batched({last ? s.m : 2 * s.m, last ? 2 * s.n : s.n}),
              table{grouped ? 2 : 1, x.back()};
  const auto for_integers = [&](aclDataType table_type, const Shape& shape) {
    return integers ? a.maybe(table_type, shape) : nullptr;
  };
  a.call(FOOTHILL_OP(foothillDequantSwigluQuant), a.tensor(x_type, x),
         for_integers(ACL_FLOAT, table), for_integers(ACL_FLOAT, {x.begin(), x.end() - 1}),
         for_integers(a.pick({ACL_INT32, ACL_FLOAT, ACL_BF16}), table),
         a.maybe(ACL_FLOAT, {table[0], s.n}), a.maybe(ACL_FLOAT16, {table[0]}),
         grouped ? a.tensor(ACL_INT64, pairs ? Shape{2, 2} : Shape{2}, 0, false, {1, s.m - 1, 0, 1})
                 : nullptr,
         a.flag(), a.text(a.flag() ? "static" : "dynamic"), a.number(type),
         a.text(type == ACL_HIFLOAT8 ? "round" : "rint"), a.number(last ? -1 : -2),
         a.number(a.between(0, 2)), a.real(7), a.real(1.702), a.real(1),
         a.tensor(type, s.batched({s.m, s.n})), a.tensor(ACL_FLOAT, s.batched({s.m})));
}

void pack(Arguments& a, const Sizes& s) {
  const aclDataType type = a.pick({ACL_INT32, ACL_FLOAT});
  const bool carrier = a.flag();
  a.call(FOOTHILL_OP(aclnnConvertWeightToINT4Pack),
         a.tensor(type, s.batched({s.n, s.k}), tile_width(a)),
         a.tensor(carrier             ? type
                  : type == ACL_INT32 ? ACL_INT4
                                      : ACL_FLOAT4_E2M1,
                  s.batched({s.n, s.k / (a.flag() ? 8 : 1)}), tile_width(a) / (carrier ? 8 : 1)));
}

void dual_level(Arguments& a, const Sizes& s) {
  const int64_t groups = ceil_div(s.k, 512), pairs = ceil_div(s.k, 64), per_byte = a.between(1, 2);
  a.call(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), a.tensor(ACL_FLOAT4_E2M1, {s.m, s.k}),
         a.tensor(per_byte == 2 ? ACL_INT8 : ACL_FLOAT4_E2M1, {s.n, s.k / per_byte}, 64 / per_byte),
         a.tensor(ACL_FLOAT, {s.m, groups}), a.tensor(ACL_FLOAT, {groups, s.n}),
         a.tensor(ACL_FLOAT8_E8M0, {s.m, pairs, 2}), a.tensor(ACL_FLOAT8_E8M0, {s.n, pairs, 2}),
         a.maybe(ACL_FLOAT, {s.n}), a.bent(), !a.bent(), a.number(512), a.number(32),
         a.tensor(half_type(a), {s.m, s.n}));
}

void weight_quant(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a),
                    weight_type = a.pick({ACL_INT4, ACL_INT8, ACL_INT32, ACL_FLOAT4_E2M1, ACL_FLOAT,
                                          ACL_HIFLOAT8, ACL_FLOAT8_E4M3FN});
  const bool transposed = a.flag(), to_int8 = a.flag();
  const int64_t words = aclDataTypeSize(weight_type) == 4 ? 8 : 1, group = 32 * a.between(0, 4);
  const Shape weight = transposed ? Shape{s.k / words, s.n} : Shape{s.k, s.n / words},
              table{group == 0 ? 1 : ceil_div(s.k, group), s.n};
  a.call(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV3),
         a.tensor(type, s.batched({s.m, s.k}), 0, a.flag()),
         a.tensor(weight_type, a.flag() ? s.batched(weight) : weight, tile_width(a) / words,
                  transposed),
         a.tensor(a.pick({type, type, ACL_FLOAT8_E8M0, ACL_UINT64}), table, 0, a.flag()),
         a.maybe(a.pick({type, ACL_INT32}), table), to_int8 ? a.tensor(ACL_UINT64, {s.n}) : nullptr,
         to_int8 ? a.maybe(ACL_FLOAT, {1}) : nullptr,
         a.maybe(type == ACL_BF16 ? ACL_FLOAT : type, {s.n}), static_cast<int>(a.number(group)),
         static_cast<int>(a.number(0)),
         a.tensor(to_int8 ? ACL_INT8 : type, s.batched({s.m, s.n}), 0, a.flag()));
}

void linear(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  a.call(FOOTHILL_OP(foothillLinear), a.tensor(type, s.batched({s.m, s.k}), 0, a.flag()),
         a.tensor(type, {s.n, s.k}, 0, a.flag()), a.maybe(a.pick({type, ACL_FLOAT}), {s.n}),
         a.tensor(a.pick({type, ACL_FLOAT}), s.batched({s.m, s.n}), 0, a.flag()));
}

void quant_matmul(Arguments& a, const Sizes& s) {
  const bool mx = a.flag(), flipped = a.flag(), batched = a.flag();
  const int64_t pairs = ceil_div(s.k, 64);
  const auto of_x2 = [&](const Shape& shape) { return batched ? s.batched(shape) : shape; };
  const aclDataType out = a.pick({ACL_BF16, ACL_FLOAT16, ACL_INT8, ACL_INT32, ACL_FLOAT});
  a.call(
      FOOTHILL_OP(aclnnQuantMatmulV5), a.tensor(mx ? mx_type(a) : ACL_INT8, s.batched({s.m, s.k})),
      a.tensor(mx ? mx_type(a) : ACL_INT8, of_x2(flipped ? Shape{s.n, s.k} : Shape{s.k, s.n}),
               tile_width(a), a.flag()),
      mx ? a.tensor(ACL_FLOAT8_E8M0, s.batched({s.m, pairs, 2})) : a.maybe(ACL_FLOAT, {s.m}),
      mx ? a.tensor(ACL_FLOAT8_E8M0, of_x2(flipped ? Shape{s.n, pairs, 2} : Shape{pairs, s.n, 2}))
         : a.tensor(a.pick({ACL_FLOAT, ACL_BF16, ACL_UINT64}), {s.n}),
      nullptr, a.maybe(ACL_FLOAT, {0}), out == ACL_INT8 ? a.maybe(ACL_FLOAT, {1}) : nullptr,
      nullptr,
      a.maybe(a.pick({ACL_INT32, ACL_FLOAT, ACL_BF16}),
              a.flag() ? Shape{s.n} : s.batched({1, s.n})),
      a.bent(), flipped, a.number(0), a.tensor(out, s.batched({s.m, s.n})));
}

void mx(Arguments& a, const Sizes& s) {
  const aclDataType type = mx_type(a);
  const Shape shape = s.batched({s.n, s.k});
  const int64_t axis = a.between(0, std::ssize(shape) - 1), block = 32 * a.between(1, 3);
  Shape scales = shape;
  scales[axis] = ceil_div(shape[axis], 2 * block);
  scales.push_back(2);
  if (a.flag()) {
    return a.call(FOOTHILL_OP(foothillDequantizeMx), a.tensor(type, shape, tile_width(a), a.flag()),
                  a.tensor(ACL_FLOAT8_E8M0, scales), a.number(axis), a.number(block),
                  a.tensor(half_type(a), shape));
  }
  a.call(FOOTHILL_OP(aclnnDynamicMxQuantV3),
         a.tensor(a.flag() ? ACL_FLOAT : half_type(a), shape, 0, a.flag()), a.number(axis),
         a.text("rint"), a.number(type), a.number(block), a.number(a.between(0, 2)), a.real(0),
         a.real(0), a.tensor(type, shape), a.tensor(ACL_FLOAT8_E8M0, scales));
}

void dual_level_quant(Arguments& a, const Sizes& s) {
  const aclDataType type = half_type(a);
  aclTensor *x = a.tensor(type, s.batched({s.m, s.k})),
            *codes = a.tensor(ACL_FLOAT4_E2M1, s.batched({s.m, s.k}), tile_width(a));
  aclTensor *level0 = a.tensor(ACL_FLOAT, s.batched({s.m, ceil_div(s.k, 512)})),
            *level1 = a.tensor(ACL_FLOAT8_E8M0, s.batched({s.m, ceil_div(s.k, 64), 2}));
  if (a.flag()) return a.call(FOOTHILL_OP(foothillDequantizeDualLevel), codes, level0, level1, x);
  a.call(FOOTHILL_OP(aclnnDynamicDualLevelMxQuant), x, a.maybe(type, {s.k}), a.text("rint"),
         a.number(512), a.number(32), codes, level0, level1);
}

void dynamic_quant(Arguments& a, const Sizes& s) {
  const aclDataType x_type = half_type(a),
                    type = a.pick({ACL_INT8, ACL_INT4, ACL_INT32, ACL_HIFLOAT8, ACL_FLOAT8_E5M2});
  const Shape rows = s.batched({s.m});
  const bool grouped = a.flag();
  a.call(FOOTHILL_OP(aclnnDynamicQuantV2), a.tensor(x_type, s.batched({s.m, s.k})),
         a.maybe(x_type, {grouped ? 2 : 1, s.k}),
         grouped ? a.tensor(ACL_INT32, {2}, 0, false, {1, foothill::element_count(rows)}) : nullptr,
         a.number(type), a.tensor(type, s.batched({s.m, s.k / (type == ACL_INT32 ? 8 : 1)})),
         a.tensor(ACL_FLOAT, rows), a.maybe(ACL_FLOAT, rows));
}

void scatter_nd(Arguments& a, const Sizes& s) {
  const aclDataType type = any_type(a);
  const int64_t depth = a.between(1, 2);
  a.call(FOOTHILL_OP(foothillScatterNd), a.tensor(type, {s.n, s.k}, 0, a.flag()),
         a.tensor(a.pick({ACL_INT32, ACL_INT64}), {2, depth}, 0, false, {0, a.number(0), -1, 0}),
         a.tensor(type, depth == 1 ? Shape{2, s.k} : Shape{2}));
}

void conversions(Arguments& a, const Sizes& s) {
  const aclDataType from = any_type(a), to = any_type(a);
  const Shape shape = s.batched({s.m, s.k});
  switch (a.between(0, 6)) {
    case 0:
      return a.call(FOOTHILL_OP(aclnnCast), a.tensor(from, shape, 0, a.flag()), to,
                    a.tensor(to, shape, 0, a.flag()));
    case 1:
      return a.call(FOOTHILL_OP(aclnnNpuFormatCast), a.tensor(from, shape, tile_width(a), a.flag()),
                    a.tensor(from, shape, tile_width(a), a.flag()));
    case 2: return a.call(FOOTHILL_OP(aclnnTransMatmulWeight), a.tensor(from, shape));
    case 3:
      return a.call(FOOTHILL_OP(aclnnTransQuantParamV3), a.tensor(ACL_FLOAT, {s.m}),
                    a.maybe(ACL_FLOAT, {1}), a.number(1), a.tensor(ACL_UINT64, {s.m}));
    case 4:
      return a.call(FOOTHILL_OP(foothillEncode), a.tensor(from, shape, 0, a.flag()), to,
                    a.pick<const char*>({nullptr, "floor", "ceil", "up"}), a.flag(),
                    a.tensor(ACL_UINT8, shape));
    case 5:
      return a.call(FOOTHILL_OP(foothillDecode), a.tensor(ACL_UINT8, shape), to,
                    a.tensor(ACL_FLOAT, shape, 0, a.flag()));
    default:
      return a.call(FOOTHILL_OP(foothillUnpackWeight),
                    a.tensor(from, shape, tile_width(a), a.flag()),
                    a.flag() ? from : a.pick({ACL_INT4, ACL_FLOAT4_E2M1}),
                    a.tensor(to, s.batched({s.m * a.pick({1, 2, 8}), s.k * a.pick({1, 2, 8})})));
  }
}

// A guess from the parameter's type alone. Most tensors share one type and shape.
template <typename T>
T guess(Arguments& a, const Sizes& s, aclDataType usual) {
  using Pointee = std::remove_const_t<std::remove_pointer_t<T>>;
  const auto tensor = [&] {
    return a.tensor(a.between(0, 3) < 3 ? usual : any_type(a),
                    a.between(0, 3) < 3
                        ? s.batched({s.m, s.k})
                        : a.pick<Shape>({{1}, {s.m}, {s.k}, {s.k, s.n}, {s.m, s.n}}));
  };
  if constexpr (std::is_same_v<Pointee, aclTensor>) {
    return a.between(0, 3) < 3 ? tensor() : nullptr;
  } else if constexpr (std::is_same_v<Pointee, aclTensorList>) {
    std::vector<aclTensor*> members(a.between(0, 3));
    std::generate(members.begin(), members.end(), tensor);
    return a.bent() ? nullptr : a.list(members);
  } else if constexpr (std::is_same_v<Pointee, aclIntArray>) {
    return a.bent() ? nullptr : a.array(Shape(a.between(0, 3), a.number(s.m)));
  } else if constexpr (std::is_same_v<Pointee, aclBoolArray>) {
    return nullptr;
  } else if constexpr (std::is_same_v<Pointee, aclScalar>) {
    return a.bent() ? nullptr : a.scalar(1);
  } else if constexpr (std::is_same_v<Pointee, char>) {
    return a.text("rint");
  } else if constexpr (std::is_same_v<T, aclDataType>) {
    return any_type(a);
  } else if constexpr (std::is_floating_point_v<T>) {
    return a.real(1);
  } else {
    return static_cast<T>(a.number(a.pick({0, 1, -1, 2, 32})));
  }
}

template <auto kSecond, typename... Parameters>
void call_with_guesses(aclnnStatus (*first)(Parameters...), Arguments& a, const Sizes& s) {
  const aclDataType usual = a.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT8, ACL_INT32});
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    a.call(first, kSecond,
           guess<std::tuple_element_t<kIndex, std::tuple<Parameters...>>>(a, s, usual)...);
  }
  (std::make_index_sequence<sizeof...(Parameters) - 2>());
}

// Reaches every entry point, also one that has no function above to take it deeper.
void any_operator(Arguments& a, const Sizes& s) {
  a.pick<void (*)(Arguments&, const Sizes&)>({
#define OPERATOR(name, ...)                                        \
  [](Arguments& given, const Sizes& sizes) {                       \
    call_with_guesses<name>(name##GetWorkspaceSize, given, sizes); \
  },
#include "ops/operators.def"
  })(a, s);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Arguments a(data, size);
  foothillSetCheck(true);
  foothillSetNumThreads(1);
  foothillSetIsa(a.pick<const char*>({nullptr, nullptr, "portable"}));
  foothillSetSoc(a.pick<const char*>({nullptr, nullptr, nullptr, "a2", "950"}));
  foothillExemptThread(a.pick({true, false}));
  const auto run = a.pick({swiglu,           pack,
                           dual_level,       linear,
                           scatter_nd,       weight_quant,
                           quant_matmul,     mx,
                           dual_level_quant, dynamic_quant,
                           conversions,      any_operator,
                           grouped_matmul,   grouped_fusions,
                           gating,           sorting,
                           combining,        norms,
                           static_quant,     rotations,
                           paged_cache,      latent_cache,
                           sampling,         fused_attention,
                           atb_attention,    sparse_attention});
  run(a, {a.between(1, 9), a.between(1, 17) * a.pick({1, 8}), a.between(1, 18) * a.pick({1, 8, 32}),
          Shape(a.between(0, 1), 2)});
  return 0;
}
