// What the chips ask of the fused operators.
#include "chips/rules.h"

namespace fh {

ChipRules swiglu_rules() {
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

}  // namespace fh
