// A row's result never depends on the values in other rows, so padding cannot change it.
#include <cmath>

#include "support/calls.h"
#include "support/matmuls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Neighbours);

enum class Filling { kZeros, kWide, kAnyCodes, kSomeNan, kSomeInfinite, kMixed };

void refill_row(Data& data, int64_t row, Filling filling, Random& random) {
  using enum Filling;
  if (filling == kMixed) filling = static_cast<Filling>(random.between(0, 4));
  const int bits = reference::bits_of(data.type);
  if (bits < 16 && filling != kZeros) filling = kAnyCodes;
  const int64_t length = data.count() / data.size(0);
  const std::span codes(data.codes.data() + row * length, length);
  if (filling == kSomeNan || filling == kSomeInfinite) {
    codes[random.between(0, length - 1)] =
        reference::cast(data.type, filling == kSomeNan ? NAN : -INFINITY);
    return;
  }
  for (uint64_t& code : codes) {
    code = filling == kWide
               ? reference::cast(data.type, std::ldexp(reference::decode(data.type, code),
                                                       static_cast<int>(random.between(-14, 6))))
           : filling == kAnyCodes ? random.bits() >> (64 - bits)
                                  : 0;
  }
}

Data with_other_rows(Data data, int64_t kept, Filling filling, Random& random) {
  for (int64_t row = 0; data && row < data.size(0); ++row) {
    if (row != kept) refill_row(data, row, filling, random);
  }
  return data;
}

Data one_row(const Data& data, int64_t row) {
  Data part(data.type, {data.count() / data.size(0)});
  std::copy_n(data.codes.begin() + row * part.count(), part.count(), part.codes.begin());
  return part;
}

void expect_own_result(Matmul& matmul, const Experts& experts, int64_t m, Random& random) {
  const int64_t kept = random.between(0, m - 1);
  Data x = first_rows(experts.x, m);
  const Data scales = experts.token_scale ? first_rows(experts.token_scale, m) : Data();
  const auto result = [&](const Data& rows, const Data& row_scales) {
    EXPECT_TRUE(succeeded(matmul.run(rows, row_scales)));
    return one_row(matmul.out.read(), kept);
  };
  if (x.type == experts.out_type) {
    if (random.one_in(4)) refill_row(x, kept, Filling::kWide, random);
    // A bias that cancels the result's leading bits lets a 16-bit output show the sum's last ones.
    matmul.set_bias(Data(x.type, {experts.weight.size(-1)}));
    Data opposite = result(x, scales);
    for (uint64_t& code : opposite.codes) code ^= uint64_t{1} << (reference::bits_of(x.type) - 1);
    matmul.set_bias(opposite);
  }
  const Data expected = result(x, scales);
  for (const Filling filling : {Filling::kMixed, static_cast<Filling>(random.between(0, 4))}) {
    EXPECT_TRUE(same_codes(result(with_other_rows(x, kept, filling, random),
                                  with_other_rows(scales, kept, filling, random)),
                           expected))
        << "row " << kept << " of " << m << ", filling " << static_cast<int>(filling);
  }
}

TEST_P(Neighbours, ChangeNoBitOfAnyMatmul) {
  for_seeds(3, [](Random& random) {
    for (const MatmulKind& kind : all_matmul_kinds()) {
      SCOPED_TRACE(kind.name());
      // Only whole cells are swept.
      const bool whole = random.one_in(2);
      const Experts experts(random, kind.form, kind.entry == MatmulKind::kGrouped && !whole ? 2 : 1,
                            40, whole ? 64 : 2 * random.between(4, 12),
                            whole ? 512 : 2 * random.between(150, 300));
      Matmul matmul(kind, experts);
      for (const int64_t m : {random.between(2, 4), random.between(5, 16), random.between(17, 40)})
        expect_own_result(matmul, experts, m, random);
    }
  });
}

// Each takes x of [rows, a multiple of 128], and gives its outputs.
using RowOperator = std::function<std::vector<Placed>(const Data& x)>;

template <typename Call>
std::vector<Placed> outputs_of(const Call& operation, std::vector<Placed> outputs) {
  EXPECT_TRUE(succeeded(operation.run()));
  return outputs;
}

std::vector<Placed> per_token_codes(const Data& x, aclDataType type, bool has_offset) {
  const Data table(ACL_FLOAT, {x.size(0)});
  const DynamicQuantCall quantize{
      x, {}, {}, type, {type, x.shape}, table, has_offset ? table : Data()};
  return outputs_of(quantize, {quantize.y, quantize.scale, has_offset ? quantize.offset : table});
}

// With `down`, x is stored and quantized as its transpose, whose columns are then the neighbours.
std::vector<Placed> mx_codes(const Data& x, aclDataType type, bool down) {
  const int64_t m = x.size(0), k = x.size(1);
  const Data given = down ? x.transposed() : x;
  const MxQuantCall quantize{
      .x = given,
      .axis = down ? 0 : 1,
      .dst_type = type,
      .y = {type, given.shape},
      .scale = {ACL_FLOAT8_E8M0, down ? Shape{k / 64, m, 2} : Shape{m, k / 64, 2}}};
  EXPECT_TRUE(succeeded(quantize.run()));
  if (!down) return {quantize.y, quantize.scale};
  return {quantize.y.read().transposed(), quantize.scale.read().with_axes_swapped(0, 1)};
}

std::vector<Placed> dual_level_codes(const Data& x) {
  const auto quantize = DualLevelQuantCall::of(x);
  return outputs_of(quantize, {quantize.y, quantize.level0, quantize.level1});
}

std::vector<Placed> swiglu_floats_and_codes(const Data& x) {
  const Shape half{x.size(0), x.size(1) / 2};
  const SwigluCall quantize{.x = x,
                            .weight_scale = {},
                            .activation_scale = {},
                            .group_index = {},
                            .y = {ACL_INT8, half},
                            .scale = {ACL_FLOAT, {x.size(0)}}};
  const Placed floats(x.type, half);
  EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnSwiGlu), Placed(x), -1, floats)));
  return outputs_of(quantize, {quantize.y, quantize.scale, floats});
}

std::vector<Placed> normalized_rows(const Data& x) {
  const Placed y(x.type, x.shape), sum(x.type, x.shape), rstd(ACL_FLOAT, {x.size(0), 1});
  EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnAddRmsNorm), Placed(x), Placed(x),
                             Placed(Data(x.type, {x.size(1)}, {0.5, 3})), 1e-6, y, rstd, sum)));
  return {y, rstd, sum};
}

std::vector<Placed> chosen_experts(const Data& x) {
  const Placed y(x.type, {x.size(0), 4}), experts(ACL_INT32, {x.size(0), 4}),
      chances(ACL_FLOAT, x.shape);
  EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeGatingTopK), Placed(x), nullptr, 4, 1, 1, 0, 0, 0,
                             true, 1.0, 1e-20, y, experts, chances)));
  return {y, experts, chances};
}

TEST_P(Neighbours, ChangeNoBitOfARowWiseOperator) {
  const RowOperator operators[] = {
      [](const Data& x) { return per_token_codes(x, ACL_INT8, false); },
      [](const Data& x) { return per_token_codes(x, ACL_INT4, true); },
      [](const Data& x) { return per_token_codes(x, ACL_FLOAT8_E4M3FN, false); },
      [](const Data& x) { return mx_codes(x, ACL_FLOAT4_E2M1, false); },
      [](const Data& x) { return mx_codes(x, ACL_FLOAT4_E2M1, true); },
      [](const Data& x) { return mx_codes(x, ACL_FLOAT8_E4M3FN, false); },
      [](const Data& x) { return mx_codes(x, ACL_FLOAT8_E4M3FN, true); },
      [](const Data& x) { return std::vector<Placed>{cast_to(ACL_HIFLOAT8, x)}; },
      dual_level_codes,
      swiglu_floats_and_codes,
      normalized_rows,
      chosen_experts};
  for_seeds(12, [&](Random& random) {
    for (const RowOperator& operation : operators) {
      const int64_t m = random.pick({2, 6, 32}), kept = random.between(0, m - 1);
      Data x =
          random.activations(random.pick({ACL_FLOAT16, ACL_BF16}), {m, 128 * random.between(1, 5)});
      if (random.one_in(2)) refill_row(x, kept, Filling::kWide, random);
      const auto filling = static_cast<Filling>(random.between(0, 5));
      const auto expected = operation(x),
                 actual = operation(with_other_rows(x, kept, filling, random));
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(same_codes(one_row(actual[i].read(), kept), one_row(expected[i].read(), kept)))
            << "operator " << &operation - operators << ", output " << i;
      }
    }
  });
}

}  // namespace
