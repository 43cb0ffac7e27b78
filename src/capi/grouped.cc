// The entry points of the grouped matmul and its fused forms.
#include "ops/matmul/grouped.h"
#include "aclnnop/aclnn_ops_transformer.h"
#include "capi/call.h"
#include "ops/common/lacking.h"
#include "ops/fused/grouped_fusions.h"
#include "tensor/rules.h"

using namespace fh;

namespace {

PlanPointer grouped_matmul(
    Call& call, const aclTensorList* x, const aclTensorList* weight,
    const aclTensorList* biasOptional, const aclTensorList* scaleOptional,
    const aclTensorList* offsetOptional, const aclTensorList* antiquantScaleOptional,
    const aclTensorList* antiquantOffsetOptional, const aclTensorList* perTokenScaleOptional,
    const aclTensor* groupListOptional, const aclTensorList* activationInputOptional,
    const aclTensorList* activationQuantScaleOptional,
    const aclTensorList* activationQuantOffsetOptional, int64_t splitItem, int64_t groupType,
    int64_t groupListType, int64_t actType, aclTensorList* out,
    aclTensorList* activationFeatureOutOptional, aclTensorList* dynQuantScaleOutOptional) {
  call.option("groupType", static_cast<double>(groupType));
  call.option("groupListType", static_cast<double>(groupListType));
  return plan_grouped_matmul(
      {call.input_list("x", x), call.input_list("weight", weight),
       call.optional_input_list("biasOptional", biasOptional),
       call.optional_input_list("scaleOptional", scaleOptional),
       call.optional_input_list("offsetOptional", offsetOptional),
       call.optional_input_list("antiquantScaleOptional", antiquantScaleOptional),
       call.optional_input_list("antiquantOffsetOptional", antiquantOffsetOptional),
       call.optional_input_list("perTokenScaleOptional", perTokenScaleOptional),
       call.optional_input("groupListOptional", groupListOptional),
       call.optional_input_list("activationInputOptional", activationInputOptional),
       call.optional_input_list("activationQuantScaleOptional", activationQuantScaleOptional),
       call.optional_input_list("activationQuantOffsetOptional", activationQuantOffsetOptional),
       splitItem, groupType, groupListType, actType, call.output_list("out", out),
       call.optional_output_list("activationFeatureOutOptional", activationFeatureOutOptional),
       call.optional_output_list("dynQuantScaleOutOptional", dynQuantScaleOutOptional)});
}

PlanPointer grouped_swiglu(Call& call, bool needs_tiles, const aclTensor* x,
                           const aclTensor* weight, const aclTensor* bias, const aclTensor* offset,
                           const aclTensor* weightScale, const aclTensor* xScale,
                           const aclTensor* groupList, aclTensor* output, aclTensor* outputScale,
                           aclTensor* outputOffset) {
  ExpertOperands operands{.x = call.input("x", x),
                          .weight = call.input("weight", weight),
                          .bias = call.optional_input("bias", bias)};
  if (const OptionalTensor unused = call.optional_input("offset", offset);
      unused && unused->count() > 0)
    require_absent(unused, "as it is reserved");
  operands.scale = call.input("weightScale", weightScale);
  operands.token_scale = call.input("xScale", xScale);
  GroupedSwigluArguments arguments{
      operands,   {}, call.input("groupList", groupList), {},
      0,          0,  call.output("output", output),      call.output("outputScale", outputScale),
      needs_tiles};
  call.optional_output("outputOffset", outputOffset);
  return plan_grouped_swiglu_quant(std::move(arguments));
}

OptionalTensor only_member(const TensorList& list) {
  if (list.empty()) return {};
  require(list.size() == 1, "the list of {} has {} tensors; it must have one", list[0].name,
          list.size());
  return list[0];
}

PlanPointer grouped_swiglu_v2(Call& call, bool needs_tiles, const aclTensor* x,
                              const aclTensorList* weight, const aclTensorList* weightScale,
                              const aclTensorList* weightAssistMatrix, const aclTensor* bias,
                              const aclTensor* xScale, const aclTensor* smoothScale,
                              const aclTensor* groupList, int64_t dequantMode, int64_t quantMode,
                              int64_t groupListType, aclTensor* output, aclTensor* outputScale) {
  ExpertOperands operands{.x = call.input("x", x), .weight = call.input_list("weight", weight)[0]};
  if (weight->values.size() > 1 && (ruling_chip().family & kAtlas) == 0)
    lack("a list of {} weights, in place of one stack,", weight->values.size());
  require(weight->values.size() == 1, "weight has {} tensors; it must have one",
          weight->values.size());
  operands.scale = only_member(call.input_list("weightScale", weightScale));
  operands.bias = only_member(call.optional_input_list("weightAssistMatrix", weightAssistMatrix));
  require_absent(call.optional_input("bias", bias),
                 "as it is reserved; an INT4 weight's goes in weightAssistMatrix");
  operands.token_scale = call.input("xScale", xScale);
  return plan_grouped_swiglu_quant({operands, call.optional_input("smoothScale", smoothScale),
                                    call.input("groupList", groupList), dequantMode, quantMode,
                                    groupListType, call.output("output", output),
                                    call.output("outputScale", outputScale), needs_tiles});
}

ExpertOperands finalize_operands(Call& call, const aclTensor* x1, const aclTensor* x2,
                                 const aclTensor* scale, const aclTensor* bias) {
  ExpertOperands operands{
      call.input("x1", x1), call.input("x2", x2), {}, call.input("scale", scale)};
  operands.bias = call.optional_input("bias", bias);
  return operands;
}

ExpertOperands finalize_operands(Call& call, const aclTensor* x1, const aclTensor* x2,
                                 const aclTensor* scale, const aclTensor* bias,
                                 const aclTensor* offset, const aclTensor* antiquantScale,
                                 const aclTensor* antiquantOffset) {
  ExpertOperands operands = finalize_operands(call, x1, x2, scale, bias);
  operands.offset = call.optional_input("offset", offset);
  operands.antiquant_scale = call.optional_input("antiquantScale", antiquantScale);
  operands.antiquant_offset = call.optional_input("antiquantOffset", antiquantOffset);
  return operands;
}

PlanPointer grouped_finalize(Call& call, ExpertOperands operands, const aclTensor* pertokenScale,
                             const aclTensor* groupList, const aclTensor* sharedInput,
                             const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype,
                             float sharedInputWeight, int64_t sharedInputOffset, bool transposeX1,
                             bool transposeX2, int64_t groupListType, aclTensor* out) {
  operands.token_scale = call.optional_input("pertokenScale", pertokenScale);
  return plan_grouped_finalize_routing(
      {operands, call.input("groupList", groupList),
       call.optional_input("sharedInput", sharedInput), call.input("logit", logit),
       call.input("rowIndex", rowIndex), dtype, sharedInputWeight, sharedInputOffset, transposeX1,
       transposeX2, groupListType, call.output("out", out)});
}

}  // namespace

aclnnStatus aclnnGroupedMatmulV4GetWorkspaceSize(
    const aclTensorList* x, const aclTensorList* weight, const aclTensorList* biasOptional,
    const aclTensorList* scaleOptional, const aclTensorList* offsetOptional,
    const aclTensorList* antiquantScaleOptional, const aclTensorList* antiquantOffsetOptional,
    const aclTensorList* perTokenScaleOptional, const aclTensor* groupListOptional,
    const aclTensorList* activationInputOptional, const aclTensorList* activationQuantScaleOptional,
    const aclTensorList* activationQuantOffsetOptional, int64_t splitItem, int64_t groupType,
    int64_t groupListType, int64_t actType, aclTensorList* out,
    aclTensorList* activationFeatureOutOptional, aclTensorList* dynQuantScaleOutOptional,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnGroupedMatmulV4, workspaceSize, executor, [&](Call& call) {
    return grouped_matmul(call, x, weight, biasOptional, scaleOptional, offsetOptional,
                          antiquantScaleOptional, antiquantOffsetOptional, perTokenScaleOptional,
                          groupListOptional, activationInputOptional, activationQuantScaleOptional,
                          activationQuantOffsetOptional, splitItem, groupType, groupListType,
                          actType, out, activationFeatureOutOptional, dynQuantScaleOutOptional);
  });
}

aclnnStatus aclnnGroupedMatmulV5GetWorkspaceSize(
    const aclTensorList* x, const aclTensorList* weight, const aclTensorList* biasOptional,
    const aclTensorList* scaleOptional, const aclTensorList* offsetOptional,
    const aclTensorList* antiquantScaleOptional, const aclTensorList* antiquantOffsetOptional,
    const aclTensorList* perTokenScaleOptional, const aclTensor* groupListOptional,
    const aclTensorList* activationInputOptional, const aclTensorList* activationQuantScaleOptional,
    const aclTensorList* activationQuantOffsetOptional, int64_t splitItem, int64_t groupType,
    int64_t groupListType, int64_t actType, aclIntArray* /*tuningConfigOptional*/,
    aclTensorList* out, aclTensorList* activationFeatureOutOptional,
    aclTensorList* dynQuantScaleOutOptional, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnGroupedMatmulV5, workspaceSize, executor, [&](Call& call) {
    return grouped_matmul(call, x, weight, biasOptional, scaleOptional, offsetOptional,
                          antiquantScaleOptional, antiquantOffsetOptional, perTokenScaleOptional,
                          groupListOptional, activationInputOptional, activationQuantScaleOptional,
                          activationQuantOffsetOptional, splitItem, groupType, groupListType,
                          actType, out, activationFeatureOutOptional, dynQuantScaleOutOptional);
  });
}

aclnnStatus aclnnGroupedMatmulWeightNzGetWorkspaceSize(
    const aclTensorList* x, const aclTensorList* weight, const aclTensorList* biasOptional,
    const aclTensorList* scaleOptional, const aclTensorList* offsetOptional,
    const aclTensorList* antiquantScaleOptional, const aclTensorList* antiquantOffsetOptional,
    const aclTensorList* perTokenScaleOptional, const aclTensor* groupListOptional,
    const aclTensorList* activationInputOptional, const aclTensorList* activationQuantScaleOptional,
    const aclTensorList* activationQuantOffsetOptional, int64_t splitItem, int64_t groupType,
    int64_t groupListType, int64_t actType, aclIntArray* /*tuningConfigOptional*/,
    int64_t /*quantGroupSize*/, aclTensorList* out, aclTensorList* activationFeatureOutOptional,
    aclTensorList* dynQuantScaleOutOptional, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnGroupedMatmulWeightNz, workspaceSize, executor, [&](Call& call) {
    return grouped_matmul(call, x, weight, biasOptional, scaleOptional, offsetOptional,
                          antiquantScaleOptional, antiquantOffsetOptional, perTokenScaleOptional,
                          groupListOptional, activationInputOptional, activationQuantScaleOptional,
                          activationQuantOffsetOptional, splitItem, groupType, groupListType,
                          actType, out, activationFeatureOutOptional, dynQuantScaleOutOptional);
  });
}

aclnnStatus aclnnGroupedMatmulSwigluQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* bias, const aclTensor* offset,
    const aclTensor* weightScale, const aclTensor* xScale, const aclTensor* groupList,
    aclTensor* output, aclTensor* outputScale, aclTensor* outputOffset, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnGroupedMatmulSwigluQuant, workspaceSize, executor,
                     [&](Call& call) {
                       return grouped_swiglu(call, false, x, weight, bias, offset, weightScale,
                                             xScale, groupList, output, outputScale, outputOffset);
                     });
}

aclnnStatus aclnnGroupedMatmulSwigluQuantWeightNZGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* bias, const aclTensor* offset,
    const aclTensor* weightScale, const aclTensor* xScale, const aclTensor* groupList,
    aclTensor* output, aclTensor* outputScale, aclTensor* outputOffset, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnGroupedMatmulSwigluQuantWeightNZ, workspaceSize, executor,
                     [&](Call& call) {
                       return grouped_swiglu(call, true, x, weight, bias, offset, weightScale,
                                             xScale, groupList, output, outputScale, outputOffset);
                     });
}

aclnnStatus aclnnGroupedMatmulSwigluQuantV2GetWorkspaceSize(
    const aclTensor* x, const aclTensorList* weight, const aclTensorList* weightScale,
    const aclTensorList* weightAssistMatrix, const aclTensor* bias, const aclTensor* xScale,
    const aclTensor* smoothScale, const aclTensor* groupList, int64_t dequantMode,
    int64_t /*dequantDtype*/, int64_t quantMode, int64_t groupListType,
    const aclIntArray* /*tuningConfigOptional*/, aclTensor* output, aclTensor* outputScale,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulSwigluQuantV2, workspaceSize, executor, [&](Call& call) {
        return grouped_swiglu_v2(call, false, x, weight, weightScale, weightAssistMatrix, bias,
                                 xScale, smoothScale, groupList, dequantMode, quantMode,
                                 groupListType, output, outputScale);
      });
}

aclnnStatus aclnnGroupedMatmulSwigluQuantWeightNzV2GetWorkspaceSize(
    const aclTensor* x, const aclTensorList* weight, const aclTensorList* weightScale,
    const aclTensorList* weightAssistMatrix, const aclTensor* bias, const aclTensor* xScale,
    const aclTensor* smoothScale, const aclTensor* groupList, int64_t dequantMode,
    int64_t /*dequantDtype*/, int64_t quantMode, int64_t groupListType,
    const aclIntArray* /*tuningConfigOptional*/, aclTensor* output, aclTensor* outputScale,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulSwigluQuantWeightNzV2, workspaceSize, executor, [&](Call& call) {
        return grouped_swiglu_v2(call, true, x, weight, weightScale, weightAssistMatrix, bias,
                                 xScale, smoothScale, groupList, dequantMode, quantMode,
                                 groupListType, output, outputScale);
      });
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* scale, const aclTensor* bias,
    const aclTensor* pertokenScale, const aclTensor* groupList, const aclTensor* sharedInput,
    const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulFinalizeRouting, workspaceSize, executor, [&](Call& call) {
        return grouped_finalize(call, finalize_operands(call, x1, x2, scale, bias), pertokenScale,
                                groupList, sharedInput, logit, rowIndex, dtype, sharedInputWeight,
                                sharedInputOffset, transposeX1, transposeX2, groupListType, out);
      });
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingV2GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* scale, const aclTensor* bias,
    const aclTensor* offset, const aclTensor* antiquantScale, const aclTensor* antiquantOffset,
    const aclTensor* pertokenScale, const aclTensor* groupList, const aclTensor* sharedInput,
    const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulFinalizeRoutingV2, workspaceSize, executor, [&](Call& call) {
        return grouped_finalize(
            call,
            finalize_operands(call, x1, x2, scale, bias, offset, antiquantScale, antiquantOffset),
            pertokenScale, groupList, sharedInput, logit, rowIndex, dtype, sharedInputWeight,
            sharedInputOffset, transposeX1, transposeX2, groupListType, out);
      });
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingV3GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* scale, const aclTensor* bias,
    const aclTensor* offset, const aclTensor* antiquantScale, const aclTensor* antiquantOffset,
    const aclTensor* pertokenScale, const aclTensor* groupList, const aclTensor* sharedInput,
    const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    const aclIntArray* /*tuningConfigOptional*/, aclTensor* out, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulFinalizeRoutingV3, workspaceSize, executor, [&](Call& call) {
        return grouped_finalize(
            call,
            finalize_operands(call, x1, x2, scale, bias, offset, antiquantScale, antiquantOffset),
            pertokenScale, groupList, sharedInput, logit, rowIndex, dtype, sharedInputWeight,
            sharedInputOffset, transposeX1, transposeX2, groupListType, out);
      });
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* scale, const aclTensor* bias,
    const aclTensor* pertokenScale, const aclTensor* groupList, const aclTensor* sharedInput,
    const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulFinalizeRoutingWeightNz, workspaceSize, executor, [&](Call& call) {
        return grouped_finalize(call, finalize_operands(call, x1, x2, scale, bias), pertokenScale,
                                groupList, sharedInput, logit, rowIndex, dtype, sharedInputWeight,
                                sharedInputOffset, transposeX1, transposeX2, groupListType, out);
      });
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzV2GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* scale, const aclTensor* bias,
    const aclTensor* offset, const aclTensor* antiquantScale, const aclTensor* antiquantOffset,
    const aclTensor* pertokenScale, const aclTensor* groupList, const aclTensor* sharedInput,
    const aclTensor* logit, const aclTensor* rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    const aclIntArray* /*tuningConfigOptional*/, aclTensor* out, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnGroupedMatmulFinalizeRoutingWeightNzV2, workspaceSize, executor, [&](Call& call) {
        return grouped_finalize(
            call,
            finalize_operands(call, x1, x2, scale, bias, offset, antiquantScale, antiquantOffset),
            pertokenScale, groupList, sharedInput, logit, rowIndex, dtype, sharedInputWeight,
            sharedInputOffset, transposeX1, transposeX2, groupListType, out);
      });
}
