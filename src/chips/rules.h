// A chip's rule for one argument, and the common kinds.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "chips/facts.h"
#include "runtime/chip.h"

namespace fh {

inline constexpr unsigned kAtlas = kA2 | kA3, kAll = kAtlas | k950;

// The argument of a rule that applies to each of a call's tensors.
inline constexpr const char* kEveryTensor = "every tensor";

inline constexpr TypeSet kNewFloats{kFp4Types, kByteFloats, ACL_FLOAT8_E8M0};
inline constexpr const char* kNoNewFloats =
    "not be FP4, FP8, E8M0 or HIFLOAT8, which only the 950 has";

struct ChipRule {
  unsigned chips;
  const char* argument;     // A list's rule applies to each member.
  std::string requirement;  // Follows "it must".
  // The tensor is the argument's: null if that is absent or not a tensor.
  std::function<bool(const Facts&, const Tensor*)> holds;
  // What the argument is, where its value alone would not explain the refusal.
  std::function<std::string(const Facts&)> describe = nullptr;
};

using ChipRules = std::vector<ChipRule>;

// Absent tensors pass.
template <typename Test>
ChipRule on_tensor(unsigned chips, const char* argument, std::string requirement, Test test) {
  return {chips, argument, std::move(requirement), [test](const Facts& call, const Tensor* tensor) {
            return tensor == nullptr || test(call, *tensor);
          }};
}

ChipRule dtypes(unsigned chips, const char* argument, const TypeSet& types);
ChipRule rank(unsigned chips, const char* argument, int64_t axes);
ChipRule equals(unsigned chips, const char* argument, double value);
ChipRule at_most(unsigned chips, const char* argument, double limit);
ChipRule contiguous(unsigned chips, const char* argument);
ChipRule contiguous_or_transposed(unsigned chips);

// For every operator, after its own.
const ChipRules& common_rules();

ChipRules dual_level_rules();
ChipRules weight_quant_rules();
ChipRules quant_matmul_rules(const char* weight_scale);
ChipRules grouped_matmul_rules();
ChipRules grouped_swiglu_rules();
ChipRules grouped_swiglu_v2_rules();
ChipRules grouped_finalize_rules();
ChipRules fused_attention_rules();
ChipRules gating_rules();
ChipRules init_routing_rules();
ChipRules expert_totals_rules();
ChipRule few_choices(const char* argument);
ChipRules rms_norm_quant_rules();
ChipRules add_rms_norm_quant_rules();
ChipRules rotary_embedding_rules();
ChipRules apply_rotary_rules();
ChipRules apply_rotary_v2_rules();
ChipRules rope_with_cache_rules();
ChipRules cache_scatter_rules();
ChipRules ascend_quant_rules();
ChipRules anti_quant_rules();
ChipRules swiglu_quant_rules();
ChipRules swiglu_rules();
ChipRules swiglu_v2_rules();
ChipRules torch_swiglu_rules();
ChipRules packer_rules();

}  // namespace fh
