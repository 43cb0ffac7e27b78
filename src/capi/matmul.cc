// The entry points of the matmuls.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "foothill/foothill.h"
#include "ops/matmul/dual_level.h"
#include "ops/matmul/linear.h"
#include "ops/matmul/quant.h"
#include "ops/matmul/weight_quant.h"

using namespace fh;

namespace {

PlanPointer weight_quant(Call& call, const aclTensor* x, const aclTensor* weight,
                         const aclTensor* antiquantScale, const aclTensor* antiquantOffsetOptional,
                         const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
                         const aclTensor* biasOptional, int antiquantGroupSize, int innerPrecise,
                         const aclTensor* y) {
  call.option("antiquantGroupSize", antiquantGroupSize);
  return plan_weight_quant_matmul(
      {call.input("x", x), call.input("weight", weight),
       call.input("antiquantScale", antiquantScale),
       call.optional_input("antiquantOffsetOptional", antiquantOffsetOptional),
       call.optional_input("quantScaleOptional", quantScaleOptional),
       call.optional_input("quantOffsetOptional", quantOffsetOptional),
       call.optional_input("biasOptional", biasOptional), antiquantGroupSize, innerPrecise,
       call.output("y", y)});
}

PlanPointer quant_matmul(Call& call, const aclTensor* x1, const aclTensor* x2,
                         const aclTensor* x1Scale, const aclTensor* x2Scale,
                         const aclTensor* yScale, const aclTensor* x1Offset,
                         const aclTensor* x2Offset, const aclTensor* yOffset, const aclTensor* bias,
                         bool transposeX1, bool transposeX2, int64_t groupSize,
                         const aclTensor* out) {
  return plan_quant_matmul(
      {call.input("x1", x1), call.input("x2", x2), call.optional_input("x1Scale", x1Scale),
       call.input("x2Scale", x2Scale), call.optional_input("yScale", yScale),
       call.optional_input("x1Offset", x1Offset), call.optional_input("x2Offset", x2Offset),
       call.optional_input("yOffset", yOffset), call.optional_input("bias", bias), transposeX1,
       transposeX2, groupSize, call.output("out", out), "x1Scale", true});
}

}  // namespace

aclnnStatus aclnnDualLevelQuantMatmulWeightNzGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* x1Level0Scale,
    const aclTensor* x2Level0Scale, const aclTensor* x1Level1Scale, const aclTensor* x2Level1Scale,
    const aclTensor* optionalBias, bool transposeX1, bool transposeX2, int64_t level0GroupSize,
    int64_t level1GroupSize, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnDualLevelQuantMatmulWeightNz, workspaceSize, executor, [&](Call& call) {
        return plan_dual_level_matmul(
            {call.input("x1", x1), call.input("x2", x2), call.input("x1Level0Scale", x1Level0Scale),
             call.input("x2Level0Scale", x2Level0Scale), call.input("x1Level1Scale", x1Level1Scale),
             call.input("x2Level1Scale", x2Level1Scale),
             call.optional_input("optionalBias", optionalBias), transposeX1, transposeX2,
             level0GroupSize, level1GroupSize, call.output("out", out)});
      });
}

aclnnStatus aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* antiquantScale,
    const aclTensor* antiquantOffsetOptional, const aclTensor* quantScaleOptional,
    const aclTensor* quantOffsetOptional, const aclTensor* biasOptional, int antiquantGroupSize,
    const aclTensor* y, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnWeightQuantBatchMatmulV2, workspaceSize, executor,
                     [&](Call& call) {
                       return weight_quant(call, x, weight, antiquantScale, antiquantOffsetOptional,
                                           quantScaleOptional, quantOffsetOptional, biasOptional,
                                           antiquantGroupSize, 0, y);
                     });
}

aclnnStatus aclnnWeightQuantBatchMatmulV3GetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* antiquantScale,
    const aclTensor* antiquantOffsetOptional, const aclTensor* quantScaleOptional,
    const aclTensor* quantOffsetOptional, const aclTensor* biasOptional, int antiquantGroupSize,
    int innerPrecise, const aclTensor* y, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnWeightQuantBatchMatmulV3, workspaceSize, executor,
                     [&](Call& call) {
                       return weight_quant(call, x, weight, antiquantScale, antiquantOffsetOptional,
                                           quantScaleOptional, quantOffsetOptional, biasOptional,
                                           antiquantGroupSize, innerPrecise, y);
                     });
}

aclnnStatus aclnnWeightQuantBatchMatmulNzGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* antiquantScale,
    const aclTensor* antiquantOffsetOptional, const aclTensor* quantScaleOptional,
    const aclTensor* quantOffsetOptional, const aclTensor* biasOptional, int antiquantGroupSize,
    const aclTensor* y, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnWeightQuantBatchMatmulNz, workspaceSize, executor,
                     [&](Call& call) {
                       return weight_quant(call, x, weight, antiquantScale, antiquantOffsetOptional,
                                           quantScaleOptional, quantOffsetOptional, biasOptional,
                                           antiquantGroupSize, 0, y);
                     });
}

aclnnStatus aclnnQuantMatmulV3GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                               const aclTensor* scale, const aclTensor* offset,
                                               const aclTensor* bias, bool transposeX1,
                                               bool transposeX2, const aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnQuantMatmulV3, workspaceSize, executor, [&](Call& call) {
    QuantMatmulArguments arguments{.x1 = call.input("x1", x1),
                                   .x2 = call.input("x2", x2),
                                   .x2_scale = call.input("scale", scale),
                                   .x2_offset = call.optional_input("offset", offset),
                                   .transpose_x1 = transposeX1,
                                   .transpose_x2 = transposeX2};
    arguments.bias = call.optional_input("bias", bias);
    arguments.out = call.output("out", out);
    return plan_quant_matmul(std::move(arguments));
  });
}

aclnnStatus aclnnQuantMatmulV4GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                               const aclTensor* scale, const aclTensor* offset,
                                               const aclTensor* pertokenScaleOptional,
                                               const aclTensor* bias, bool transposeX1,
                                               bool transposeX2, const aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnQuantMatmulV4, workspaceSize, executor, [&](Call& call) {
    QuantMatmulArguments arguments{.x1 = call.input("x1", x1),
                                   .x2 = call.input("x2", x2),
                                   .x2_scale = call.input("scale", scale),
                                   .x2_offset = call.optional_input("offset", offset),
                                   .transpose_x1 = transposeX1,
                                   .transpose_x2 = transposeX2};
    arguments.x1_scale_name = "pertokenScaleOptional";
    arguments.x1_scale = call.optional_input(arguments.x1_scale_name, pertokenScaleOptional);
    arguments.bias = call.optional_input("bias", bias);
    arguments.out = call.output("out", out);
    return plan_quant_matmul(std::move(arguments));
  });
}

aclnnStatus aclnnQuantMatmulV5GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                               const aclTensor* x1Scale, const aclTensor* x2Scale,
                                               const aclTensor* yScale, const aclTensor* x1Offset,
                                               const aclTensor* x2Offset, const aclTensor* yOffset,
                                               const aclTensor* bias, bool transposeX1,
                                               bool transposeX2, int64_t groupSize, aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnQuantMatmulV5, workspaceSize, executor, [&](Call& call) {
    return quant_matmul(call, x1, x2, x1Scale, x2Scale, yScale, x1Offset, x2Offset, yOffset, bias,
                        transposeX1, transposeX2, groupSize, out);
  });
}

aclnnStatus aclnnQuantMatmulWeightNzGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* x1Scale, const aclTensor* x2Scale,
    const aclTensor* yScale, const aclTensor* x1Offset, const aclTensor* x2Offset,
    const aclTensor* yOffset, const aclTensor* bias, bool transposeX1, bool transposeX2,
    int64_t groupSize, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnQuantMatmulWeightNz, workspaceSize, executor, [&](Call& call) {
    return quant_matmul(call, x1, x2, x1Scale, x2Scale, yScale, x1Offset, x2Offset, yOffset, bias,
                        transposeX1, transposeX2, groupSize, out);
  });
}

aclnnStatus foothillLinearGetWorkspaceSize(const aclTensor* x, const aclTensor* weight,
                                           const aclTensor* biasOptional, aclTensor* out,
                                           uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::foothillLinear, workspaceSize, executor, [&](Call& call) {
    return plan_linear({call.input("x", x), call.input("weight", weight),
                        call.optional_input("biasOptional", biasOptional),
                        call.output("out", out)});
  });
}
