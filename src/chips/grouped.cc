// What the chips ask of the grouped matmul and its fused forms.
#include "chips/rules.h"

namespace fh {
namespace {

int64_t depth_in(const Tensor& x) { return x.size(-1) * (x.dtype == ACL_INT32 ? 8 : 1); }
bool holds_int4(const Tensor& tensor) {
  return tensor.dtype == ACL_INT4 || tensor.dtype == ACL_INT32;
}
bool is_tiled(const Tensor& weight) { return weight.is_nz() || weight.rank() == 5; }

}  // namespace

ChipRules grouped_matmul_rules() {
  const auto short_rows = [](const char* argument) {
    return on_tensor(kAtlas, argument,
                     "have an innermost axis below 65536, and an even one if it is INT4",
                     [](const Facts&, const Tensor& tensor) {
                       const int64_t size = tensor.size(tensor.is_dense() ? -1 : -2);
                       return size < 65536 && (tensor.dtype != ACL_INT4 || size % 2 == 0);
                     });
  };
  return {
      common_rules().front(),
      on_tensor(kAtlas, "weight", "have at most 1024 experts, or be one of a list of at most 128",
                [](const Facts& call, const Tensor& weight) {
                  return weight.rank() > 2 ? weight.size(0) <= 1024
                                           : call.members("weight").size() <= 128;
                }),
      on_tensor(kAll, "x", "be contiguous unless groupType is 2",
                [](const Facts& call, const Tensor& x) {
                  return x.is_dense() || call.option("groupType") == 2;
                }),
      contiguous_or_transposed(kAll),
      short_rows("x"),
      short_rows("weight"),
      {kAtlas, "groupListType", "be 0 or 1 unless x and weight are INT8",
       [](const Facts& call, const Tensor*) {
         return call.option("groupListType") != 2 ||
                (call["x"].dtype == ACL_INT8 && call["weight"].dtype == ACL_INT8);
       }},
      on_tensor(kAtlas, "antiquantScaleOptional", "have no groups if the weight is INT8",
                [](const Facts& call, const Tensor& scale) {
                  const Tensor& weight = call["weight"];
                  return weight.dtype != ACL_INT8 || scale.rank() < (weight.rank() > 2 ? 3 : 2) ||
                         scale.size(-2) == 1;
                }),
  };
}

ChipRules grouped_swiglu_rules() {
  return {
      common_rules().front(),
      on_tensor(kAtlas, "output", "have at most 5120 columns, for an N of 10240",
                [](const Facts&, const Tensor& out) { return out.size(-1) <= 5120; }),
      on_tensor(kAtlas, "x", "have a K below 65536, or below 20000 with an INT4 weight",
                [](const Facts& call, const Tensor& x) {
                  return depth_in(x) < (holds_int4(call["weight"]) ? 20000 : 65536);
                }),
      on_tensor(kAtlas, "weight", "be NZ if it is INT8",
                [](const Facts&, const Tensor& weight) {
                  return weight.dtype != ACL_INT8 || is_tiled(weight);
                }),
  };
}

ChipRules grouped_swiglu_v2_rules() {
  ChipRules rules = grouped_swiglu_rules();
  rules.push_back(on_tensor(k950, "weight", "not be INT4", [](const Facts&, const Tensor& weight) {
    return !holds_int4(weight);
  }));
  rules.push_back(on_tensor(k950, "output", "have a multiple of 64 columns with MX operands",
                            [](const Facts& call, const Tensor& out) {
                              return call["weightScale"].bits() != 8 || out.size(-1) % 64 == 0;
                            }));
  return rules;
}

ChipRules grouped_finalize_rules() {
  return {
      common_rules().front(),
      on_tensor(kAtlas, "x2",
                "be NZ if it is INT8, with at most 256 experts, K a multiple of 16, and N a "
                "multiple of 32 from 256",
                [](const Facts& call, const Tensor& weight) {
                  const int64_t n = call["out"].size(-1);
                  return weight.dtype != ACL_INT8 ||
                         (is_tiled(weight) && weight.size(0) <= 256 &&
                          call["x1"].size(-1) % 16 == 0 && n % 32 == 0 && n >= 256);
                }),
      on_tensor(kAtlas, "x2", "have a K of 2048 and an N of 7168 if it is INT4",
                [](const Facts& call, const Tensor& weight) {
                  return !holds_int4(weight) ||
                         (depth_in(call["x1"]) == 2048 && call["out"].size(-1) == 7168);
                }),
  };
}

}  // namespace fh
