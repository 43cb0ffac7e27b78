// What the chips ask of the static quantizers, those behind a norm among them.
#include "chips/rules.h"

namespace fh {
namespace {

ChipRule typed_like_x(const char* argument) {
  return on_tensor(kAtlas, argument, "have x's dtype", [](const Facts& call, const Tensor& table) {
    return table.dtype == call["x"].dtype;
  });
}

// vllm-ascend also sends FLOAT16 tables, which the manual does not list.
ChipRule paired_with_x1(const char* argument, aclDataType usual) {
  return on_tensor(kAtlas, argument,
                   fmt::format("have x1's dtype, or be {} if that is FLOAT16", usual),
                   [usual](const Facts& call, const Tensor& table) {
                     const aclDataType type = call["x1"].dtype;
                     return table.dtype == type || (type == ACL_FLOAT16 && table.dtype == usual);
                   });
}

}  // namespace

ChipRules ascend_quant_rules() { return {typed_like_x("scale"), typed_like_x("offset")}; }

ChipRules anti_quant_rules() {
  return {dtypes(kAtlas, "scale", {ACL_FLOAT, ACL_BF16}),
          dtypes(kAtlas, "offset", {ACL_FLOAT, ACL_BF16})};
}

ChipRules rms_norm_quant_rules() {
  return {dtypes(kAtlas, "x", kHalfTypes), typed_like_x("scale"),
          dtypes(kAtlas, "offset", {ACL_INT8})};
}

ChipRules add_rms_norm_quant_rules() {
  return {dtypes(kAtlas, "x1", kHalfTypes), paired_with_x1("scales1", ACL_FLOAT),
          paired_with_x1("scales2Optional", ACL_FLOAT),
          paired_with_x1("zeroPoints1Optional", ACL_INT32),
          paired_with_x1("zeroPoints2Optional", ACL_INT32)};
}

}  // namespace fh
