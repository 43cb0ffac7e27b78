// What the chips ask of the matmuls.
#include "chips/rules.h"
#include "tensor/matrix.h"

namespace fh {

namespace {

constexpr int64_t kLongestAxis = 65535;

// The weight-quantized matmul's sizes and layout.
struct WeightQuant {
  int64_t m, n, k, group_size;
  Matrix weight;
  bool x_transposed, tiled_int4, grouped_tiles, scale_words;

  explicit WeightQuant(const Facts& call)
      : m(call["x"].size(-2)),
        n(call["y"].size(-1)),
        k(call["x"].size(-1)),
        group_size(static_cast<int64_t>(call.option("antiquantGroupSize"))),
        weight(weight_matrix(call["weight"], k, n)),
        x_transposed(!call["x"].is_dense()),
        tiled_int4(weight.nz && weight.type == ACL_INT4),
        grouped_tiles(tiled_int4 && group_size != 0),
        scale_words(call["antiquantScale"].bits() == 64) {}
};

int64_t tile_width(const Tensor& tensor) {
  if (tensor.storage.size() > 1) return tensor.storage.back();
  for (int64_t width = 2; width <= 32; width *= 2) {
    if (tensor.format == nz_format_for(width)) return width;
  }
  return 256 / tensor.bits();
}

// Of the two axes before the last `inner`.
bool is_dense_transpose(const Tensor& tensor, int64_t inner) {
  const int64_t last = tensor.rank() - 1 - inner;
  return tensor.with_axes_swapped(last - 1, last).is_dense();
}

}  // namespace

ChipRules weight_quant_rules() {
  const auto rule = [](unsigned chips, const char* argument, const char* requirement,
                       bool (*test)(const WeightQuant&)) {
    return ChipRule{chips, argument, requirement,
                    [test](const Facts& call, const Tensor*) { return test(WeightQuant(call)); }};
  };
  using Q = const WeightQuant&;
  return {
      rank(kAtlas, "x", 2),
      rank(kAtlas, "weight", 2),
      dtypes(kAtlas, "weight", {ACL_INT8, ACL_INT4, ACL_INT32}),
      contiguous_or_transposed(kAtlas),
      rule(kAtlas, "weight", "have K and N of at most 65535; split a larger one",
           [](Q q) { return std::max(q.k, q.n) <= kLongestAxis; }),
      rule(kAtlas, "x", "have M below 2^31, and at most 65535 if it is transposed",
           [](Q q) { return q.m <= (q.x_transposed ? kLongestAxis : INT32_MAX); }),
      rule(kAtlas, "weight", "have an even innermost axis if it is INT4",
           [](Q q) { return q.weight.type != ACL_INT4 || q.weight.columns % 2 == 0; }),
      on_tensor(kAtlas, "quantScaleOptional", "be null unless weight is ND",
                [](const Facts& call, const Tensor&) { return !call["weight"].is_nz(); }),
      rule(kAtlas, "antiquantGroupSize",
           "be 64 or 128 for groups of an INT4 NZ weight; an ND weight takes any multiple of 32",
           [](Q q) { return !q.grouped_tiles || q.group_size == 64 || q.group_size == 128; }),
      rule(kAtlas, "weight", "be in tiles 64 values wide if it is INT4 NZ",
           [](Q q) { return !q.tiled_int4 || q.weight.strip_width == 64; }),
      rule(kAtlas, "weight", "be stored transposed if it is INT4 NZ without groups",
           [](Q q) { return !q.tiled_int4 || q.group_size != 0 || q.weight.transposed; }),
      rule(kAtlas, "weight",
           "not be transposed, and have K a multiple of the group size and N of 64, if it is INT4 "
           "NZ in groups; ND has no such rule",
           [](Q q) {
             return !q.grouped_tiles ||
                    (!q.weight.transposed && q.k % q.group_size == 0 && q.n % 64 == 0);
           }),
      rule(kAtlas, "antiquantScale",
           "have x's dtype, unless it is per channel, x is contiguous with M up to 96, weight is "
           "transposed ND, and K and N are multiples of 64",
           [](Q q) {
             return !q.scale_words || (!q.x_transposed && q.m <= 96 && q.weight.transposed &&
                                       !q.weight.nz && q.k % 64 == 0 && q.n % 64 == 0);
           }),
      on_tensor(kAtlas, "antiquantScale",
                "have x's dtype if it is per tensor or quantScaleOptional is given",
                [](const Facts& call, const Tensor& scale) {
                  return scale.bits() != 64 ||
                         (scale.count() > 1 && call.find("quantScaleOptional") == nullptr);
                }),
      rule(k950, "weight", "not be transposed if it is FP4 NZ; ND may be",
           [](Q q) {
             return !(q.weight.nz && q.weight.type == ACL_FLOAT4_E2M1 && q.weight.transposed);
           }),
  };
}

ChipRules quant_matmul_rules(const char* weight_scale) {
  const auto short_rows = [](const char* argument) {
    return on_tensor(kAtlas, argument, "have an innermost axis of at most 65535",
                     [](const Facts&, const Tensor& x) {
                       return x.size(x.is_dense() ? -1 : -2) <= kLongestAxis;
                     });
  };
  return {
      common_rules().front(),  // First, as the others' advice would not help such a call.
      contiguous_or_transposed(kAll),
      short_rows("x1"),
      short_rows("x2"),
      on_tensor(kAtlas, "out",
                "not be BFLOAT16 with a 64-bit scale, except for INT8 times INT4; a FLOAT scale "
                "gives BFLOAT16",
                [=](const Facts& call, const Tensor& out) {
                  return out.dtype != ACL_BF16 || call[weight_scale].bits() != 64 ||
                         (call["x1"].dtype == ACL_INT8 && call["x2"].dtype != ACL_INT8);
                }),
      on_tensor(kAtlas, "bias", "be [N] rather than [1, N]",
                [](const Facts&, const Tensor& bias) { return bias.rank() != 2; }),
      on_tensor(k950, "x2", "be ND if it is empty",
                [](const Facts&, const Tensor& x2) { return !x2.is_nz() || x2.count() > 0; }),
      on_tensor(kAll, "x2", "be in tiles 32 wide if it is NZ and has 8 bits",
                [](const Facts&, const Tensor& x2) {
                  return !x2.is_nz() || x2.bits() != 8 || tile_width(x2) == 32;
                }),
      on_tensor(
          k950, "x2",
          "be tagged FRACTAL_NZ (29), in tiles 64 wide, if it is NZ and both operands are FP4",
          [](const Facts& call, const Tensor& x2) {
            return !x2.is_nz() || !is_fp4(call["x1"].dtype) ||
                   (x2.format == ACL_FORMAT_FRACTAL_NZ && tile_width(x2) == 64);
          }),
      on_tensor(k950, kEveryTensor,
                "be transposed along with its operand if it is an MX scale: both, or neither",
                [=](const Facts& call, const Tensor& scale) {
                  if (scale.dtype != ACL_FLOAT8_E8M0 || scale.rank() < 3) return true;
                  const Tensor& operand = call[scale.slot == call[weight_scale].slot ? "x2" : "x1"];
                  return (operand.is_dense() && scale.is_dense()) ||
                         (is_dense_transpose(operand, 0) && is_dense_transpose(scale, 1));
                }),
  };
}

ChipRules dual_level_rules() {
  ChipRules rules;
  for (const char* argument :
       {"x1", "x1Level0Scale", "x2Level0Scale", "x1Level1Scale", "x2Level1Scale", "optionalBias"})
    rules.push_back(contiguous(k950, argument));
  return rules;
}

}  // namespace fh
