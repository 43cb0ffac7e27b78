// What the chips ask of the fused operators.
#include <cmath>

#include "chips/rules.h"

namespace fh {
namespace {

bool is_static(const Facts& call) { return call.option("dynamic") == 0; }
const Tensor* groups_of(const Facts& call) { return call.find("groupIndexOptional"); }

ChipRule one_row_without_groups(const char* argument) {
  return on_tensor(kAll, argument, "be [2H] without groups",
                   [](const Facts& call, const Tensor& table) {
                     return groups_of(call) != nullptr || table.rank() == 1;
                   });
}

ChipRules both(ChipRules rules, const ChipRules& more) {
  rules.insert(rules.end(), more.begin(), more.end());
  return rules;
}

// torch_npu's manual lets A2 and A3 take tables of any float type.
ChipRules table_rules(unsigned with_float_tables) {
  return {
      rank(kAtlas, "groupIndexOptional", 1),
      on_tensor(kAtlas, "quantScaleOptional", "be [G] or [G, H] with groups",
                [](const Facts& call, const Tensor& scale) {
                  return groups_of(call) == nullptr || scale.size(0) == groups_of(call)->size(0);
                }),
      on_tensor(k950, "quantScaleOptional",
                "be [1] when static; when dynamic [H], or [G, H] with groups",
                [](const Facts& call, const Tensor& scale) {
                  if (is_static(call)) return scale.shape == Shape{1};
                  return scale.size(-1) == call["yOut"].size(-1) &&
                         scale.rank() == (groups_of(call) != nullptr ? 2 : 1);
                }),
      dtypes(with_float_tables, "quantScaleOptional", {ACL_FLOAT, ACL_FLOAT16}),
      on_tensor(with_float_tables, "quantScaleOptional", "be FLOAT when static",
                [](const Facts& call, const Tensor& scale) {
                  return !is_static(call) || scale.dtype == ACL_FLOAT;
                }),
      dtypes(with_float_tables, "quantOffsetOptional", {ACL_FLOAT}),
      on_tensor(kAll, "quantOffsetOptional", "have quantScaleOptional's shape when static",
                [](const Facts& call, const Tensor& offset) {
                  return !is_static(call) || offset.shape == call["quantScaleOptional"].shape;
                }),
      one_row_without_groups("weightScaleOptional"),
      one_row_without_groups("biasOptional"),
      contiguous(kAll, kEveryTensor),
  };
}

// For the entries that have the second version's options.
ChipRules option_rules() {
  return {
      rank(kAtlas, "x", 2),
      equals(kAtlas, "dstType", ACL_INT8),
      equals(kAtlas, "activateDim", -1),
      {kAtlas, "clampLimit", "be above 0 and finite, in any mode",
       [](const Facts& call, const Tensor*) {
         return call.option("clampLimit") > 0 && std::isfinite(call.option("clampLimit"));
       }},
      equals(k950, "swigluMode", 0),
      equals(k950, "clampLimit", 7),
      equals(k950, "gluAlpha", 1.702),
      equals(k950, "gluBias", 1),
      on_tensor(k950, "yOut", "have a last axis of at most 5120 when activateDim is another axis",
                [](const Facts& call, const Tensor& y) {
                  return y.size(-1) != call["x"].size(-1) || y.size(-1) <= 5120;
                }),
  };
}

ChipRule widest_x(unsigned chips, int64_t width) {
  return on_tensor(chips, "x", fmt::format("have a last axis of at most {}", width),
                   [width](const Facts&, const Tensor& x) { return x.size(-1) <= width; });
}

}  // namespace

ChipRules swiglu_quant_rules() { return {widest_x(kAll, 8192)}; }

ChipRules swiglu_rules() {
  return both({on_tensor(kAtlas, "x", "have a last axis of at most 7232 with groups",
                         [](const Facts& call, const Tensor& x) {
                           return groups_of(call) == nullptr || x.size(-1) <= 7232;
                         })},
              table_rules(kAll));
}

ChipRules swiglu_v2_rules() {
  return both(both(option_rules(),
                   {dtypes(kAtlas, "x", {ACL_INT32, ACL_BF16}),
                    {kAtlas, "groupIndexOptional", "be given; a single count of all rows will do",
                     [](const Facts&, const Tensor* index) { return index != nullptr; }}}),
              swiglu_rules());
}

ChipRules torch_swiglu_rules() {
  return both(both(option_rules(), {widest_x(kAtlas, 20992)}), table_rules(k950));
}

}  // namespace fh
