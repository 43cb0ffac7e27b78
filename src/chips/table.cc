#include "chips/table.h"

#include <algorithm>

#include "tensor/matrix.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr unsigned kAtlas = kA2 | kA3, kAll = kAtlas | k950;
constexpr int64_t kLongestAxis = 65535;

// Absent tensors pass.
template <typename Test>
ChipRule on_tensor(unsigned chips, const char* argument, std::string requirement, Test test) {
  return {chips, argument, std::move(requirement), [test](const Facts& call, const Tensor* tensor) {
            return tensor == nullptr || test(call, *tensor);
          }};
}

ChipRule dtypes(unsigned chips, const char* argument, const std::vector<aclDataType>& types) {
  return on_tensor(chips, argument, "be " + choices(types),
                   [types](const Facts&, const Tensor& tensor) {
                     return std::find(types.begin(), types.end(), tensor.dtype) != types.end();
                   });
}

ChipRule rank(unsigned chips, const char* argument, int64_t axes) {
  return on_tensor(chips, argument, fmt::format("have rank {}", axes),
                   [axes](const Facts&, const Tensor& tensor) { return tensor.rank() == axes; });
}

// Callers may have held the value in a float.
ChipRule equals(unsigned chips, const char* argument, double value) {
  return {chips, argument, fmt::format("be {}", value), [=](const Facts& call, const Tensor*) {
            return static_cast<float>(call.option(argument)) == static_cast<float>(value);
          }};
}

ChipRule contiguous(unsigned chips, const char* argument) {
  return on_tensor(chips, argument, "be contiguous",
                   [](const Facts&, const Tensor& tensor) { return tensor.is_dense(); });
}

ChipRule contiguous_or_transposed(unsigned chips) {
  return on_tensor(chips, kEveryTensor, "be contiguous, or the transpose of a contiguous tensor",
                   [](const Facts&, const Tensor& tensor) {
                     const int64_t last =
                         tensor.rank() -
                         (tensor.dtype == ACL_FLOAT8_E8M0 && tensor.rank() > 2 ? 2 : 1);
                     return tensor.is_dense() ||
                            (last > 0 && tensor.with_axes_swapped(last - 1, last).is_dense());
                   });
}

ChipRule no_fp4() {
  return on_tensor(kAtlas, kEveryTensor, "not be FP4, which only the 950 has",
                   [](const Facts&, const Tensor& tensor) { return !is_fp4(tensor.dtype); });
}

std::vector<ChipRule> swiglu_rules() {
  const auto last_axis = [](const Facts& call) {
    return call["yOut"].size(-1) != call["x"].size(-1);
  };
  return {
      rank(kAtlas, "x", 2),
      dtypes(kAtlas, "x", {ACL_INT32, ACL_BF16}),
      equals(kAtlas, "dstType", ACL_INT8),
      equals(kAtlas, "activateDim", -1),
      {kAtlas, "groupIndexOptional", "be given, with rank 1; a single count of all rows will do",
       [](const Facts&, const Tensor* index) { return index != nullptr && index->rank() == 1; }},
      on_tensor(kAtlas, "x", "have a last axis of at most 7232",
                [](const Facts&, const Tensor& x) { return x.size(-1) <= 7232; }),
      on_tensor(kAtlas, "quantScaleOptional", "be [G] or [G, H]",
                [](const Facts& call, const Tensor& scale) {
                  return scale.size(0) == call["groupIndexOptional"].size(0);
                }),
      equals(k950, "swigluMode", 0),
      equals(k950, "clampLimit", 7),
      equals(k950, "gluAlpha", 1.702),
      equals(k950, "gluBias", 1),
      on_tensor(k950, "yOut", "have a last axis of at most 5120 when activateDim is another axis",
                [=](const Facts& call, const Tensor& y) {
                  return last_axis(call) || y.size(-1) <= 5120;
                }),
      on_tensor(k950, "quantScaleOptional",
                "be [1] when static; when dynamic [H], or [G, H] with groups",
                [](const Facts& call, const Tensor& scale) {
                  if (call.option("dynamic") == 0) return scale.shape == Shape{1};
                  return scale.size(-1) == call["yOut"].size(-1) &&
                         scale.rank() == (call.find("groupIndexOptional") != nullptr ? 2 : 1);
                }),
      dtypes(kAll, "quantScaleOptional", {ACL_FLOAT, ACL_FLOAT16}),
      dtypes(kAll, "quantOffsetOptional", {ACL_FLOAT}),
      contiguous(kAll, kEveryTensor),
  };
}

std::vector<ChipRule> packer_rules() {
  const auto tile_width = [](const Facts& call, const Tensor& packed) {
    const Tensor& weight = call["weight"];
    return matrix_of(with_view_in_values(packed, weight.size(-1)),
                     {weight.dtype == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1})
        .strip_width;
  };
  return {
      dtypes(kAtlas, "weight", {ACL_INT32}),
      contiguous(kAll, kEveryTensor),
      on_tensor(kAtlas, "weightInt4Pack", "be ND, or in tiles 64 values wide",
                [=](const Facts& call, const Tensor& packed) {
                  return !packed.is_nz() || tile_width(call, packed) == 64;
                }),
      on_tensor(
          k950, "weightInt4Pack", "be ND, or in tiles 16 values wide; 32 if weight is INT32 or NZ",
          [=](const Facts& call, const Tensor& packed) {
            const int64_t width = tile_width(call, packed);
            return !packed.is_nz() || width == 16 ||
                   (width == 32 && (call["weight"].dtype == ACL_INT32 || call["weight"].is_nz()));
          }),
  };
}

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

std::vector<ChipRule> weight_quant_rules() {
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

std::vector<ChipRule> quant_matmul_rules() {
  const auto short_rows = [](const char* argument) {
    return on_tensor(kAtlas, argument, "have an innermost axis of at most 65535",
                     [](const Facts&, const Tensor& x) {
                       return x.size(x.is_dense() ? -1 : -2) <= kLongestAxis;
                     });
  };
  return {
      no_fp4(),
      contiguous_or_transposed(kAll),
      short_rows("x1"),
      short_rows("x2"),
      on_tensor(kAtlas, "out",
                "not be BFLOAT16 when the weight's scale has 64 bits; a FLOAT scale gives BFLOAT16",
                [](const Facts& call, const Tensor& out) {
                  return out.dtype != ACL_BF16 ||
                         call[call.find("scale") != nullptr ? "scale" : "x2Scale"].bits() != 64;
                }),
      on_tensor(kAtlas, "bias", "be [N] rather than [1, N]",
                [](const Facts&, const Tensor& bias) { return bias.rank() != 2; }),
      on_tensor(k950, "x2", "be ND if it is empty",
                [](const Facts&, const Tensor& x2) { return !x2.is_nz() || x2.count() > 0; }),
  };
}

std::vector<ChipRule> dual_level_rules() {
  std::vector<ChipRule> rules;
  for (const char* argument :
       {"x1", "x1Level0Scale", "x2Level0Scale", "x1Level1Scale", "x2Level1Scale", "optionalBias"})
    rules.push_back(contiguous(k950, argument));
  return rules;
}

}  // namespace

const std::vector<OperatorRules>& chip_table() {
  static const auto* const table = new std::vector<OperatorRules>{
      {{"aclnnDequantSwigluQuant", "aclnnDequantSwigluQuantV2", "foothillDequantSwigluQuant"},
       kAll,
       swiglu_rules()},
      {{"aclnnConvertWeightToINT4Pack"}, kAll, packer_rules()},
      {{"aclnnDualLevelQuantMatmulWeightNz"}, k950, dual_level_rules()},
      {{"aclnnDynamicDualLevelMxQuant"}, k950, {}},
      {{"aclnnWeightQuantBatchMatmulV2", "aclnnWeightQuantBatchMatmulV3",
        "aclnnWeightQuantBatchMatmulNz"},
       kAll,
       weight_quant_rules()},
      {{"aclnnQuantMatmulV3", "aclnnQuantMatmulV4", "aclnnQuantMatmulV5",
        "aclnnQuantMatmulWeightNz"},
       kAll,
       quant_matmul_rules()},
      {{"aclnnNpuFormatCast"},
       kAll,
       {dtypes(kAtlas, "srcTensor",
               {ACL_INT8, ACL_UINT8, ACL_INT32, ACL_UINT32, ACL_FLOAT, ACL_FLOAT16, ACL_BF16})}},
      {{"aclnnCast", "aclnnDynamicMxQuant", "aclnnDynamicMxQuantV2", "aclnnDynamicMxQuantV3"},
       kAll,
       {no_fp4()}},
      {{"aclnnDynamicQuant", "aclnnDynamicQuantV2", "aclnnTransQuantParamV2",
        "aclnnTransQuantParamV3", "aclnnTransMatmulWeight"},
       kAll,
       {}},
  };
  return *table;
}

}  // namespace fh
