// The entry points of a mixture of experts' routing.
#include "aclnnop/aclnn_ops_transformer.h"
#include "capi/call.h"
#include "ops/routing/combining.h"
#include "ops/routing/gating.h"
#include "ops/routing/sorting.h"

using namespace fh;

aclnnStatus aclnnMoeGatingTopKGetWorkspaceSize(
    const aclTensor* x, const aclTensor* biasOptional, int64_t k, int64_t kGroup,
    int64_t groupCount, int64_t groupSelectMode, int64_t renorm, int64_t normType, bool outFlag,
    double routedScalingFactor, double eps, const aclTensor* yOut, const aclTensor* expertIdxOut,
    const aclTensor* outOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeGatingTopK, workspaceSize, executor, [&](Call& call) {
    call.option("groupCount", static_cast<double>(groupCount));
    return plan_gating({call.input("x", x), call.optional_input("biasOptional", biasOptional), k,
                        kGroup, groupCount, groupSelectMode, renorm, normType, outFlag,
                        routedScalingFactor, eps, call.output("yOut", yOut),
                        call.output("expertIdxOut", expertIdxOut),
                        call.optional_output("outOut", outOut)});
  });
}

aclnnStatus aclnnMoeGatingTopKSoftmaxGetWorkspaceSize(
    const aclTensor* x, const aclTensor* finishedOptional, int64_t k, const aclTensor* yOut,
    const aclTensor* expertIdxOut, const aclTensor* rowIdxOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeGatingTopKSoftmax, workspaceSize, executor, [&](Call& call) {
    call.option("k", static_cast<double>(k));
    return plan_softmax_gating(
        {call.input("x", x), call.optional_input("finishedOptional", finishedOptional), k,
         call.output("yOut", yOut), call.output("expertIdxOut", expertIdxOut),
         call.output("rowIdxOut", rowIdxOut)});
  });
}

aclnnStatus aclnnMoeInitRoutingGetWorkspaceSize(const aclTensor* x, const aclTensor* rowIdx,
                                                const aclTensor* expertIdx, int64_t activeNum,
                                                const aclTensor* expandedXOut,
                                                const aclTensor* expandedRowIdxOut,
                                                const aclTensor* expandedExpertIdxOut,
                                                uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeInitRouting, workspaceSize, executor, [&](Call& call) {
    return plan_init_routing_v1({call.input("x", x), call.input("rowIdx", rowIdx),
                                 call.input("expertIdx", expertIdx), activeNum,
                                 call.output("expandedXOut", expandedXOut),
                                 call.output("expandedRowIdxOut", expandedRowIdxOut),
                                 call.output("expandedExpertIdxOut", expandedExpertIdxOut)});
  });
}

aclnnStatus aclnnMoeInitRoutingV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* expertIdx, int64_t activeNum, int64_t expertCapacity,
    int64_t expertNum, int64_t dropPadMode, int64_t expertTokensCountOrCumsumFlag,
    bool expertTokensBeforeCapacityFlag, const aclTensor* expandedXOut,
    const aclTensor* expandedRowIdxOut, const aclTensor* expertTokensCountOrCumsumOut,
    const aclTensor* expertTokensBeforeCapacityOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeInitRoutingV2, workspaceSize, executor, [&](Call& call) {
    return plan_init_routing_v2(
        {call.input("x", x), call.input("expertIdx", expertIdx), activeNum, expertCapacity,
         expertNum, dropPadMode, expertTokensCountOrCumsumFlag, expertTokensBeforeCapacityFlag,
         call.output("expandedXOut", expandedXOut),
         call.output("expandedRowIdxOut", expandedRowIdxOut),
         call.optional_output("expertTokensCountOrCumsumOut", expertTokensCountOrCumsumOut),
         call.optional_output("expertTokensBeforeCapacityOut", expertTokensBeforeCapacityOut)});
  });
}

aclnnStatus aclnnMoeInitRoutingV3GetWorkspaceSize(
    const aclTensor* x, const aclTensor* expertIdx, const aclTensor* scaleOptional,
    const aclTensor* offsetOptional, int64_t activeNum, int64_t expertCapacity, int64_t expertNum,
    int64_t dropPadMode, int64_t expertTokensNumType, bool expertTokensNumFlag, int64_t quantMode,
    const aclIntArray* activeExpertRangeOptional, int64_t rowIdxType, const aclTensor* expandedXOut,
    const aclTensor* expandedRowIdxOut, const aclTensor* expertTokensCountOrCumsumOut,
    const aclTensor* expandedScaleOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeInitRoutingV3, workspaceSize, executor, [&](Call& call) {
    call.option("expertNum", static_cast<double>(expertNum));
    call.option("expertTokensNumType", static_cast<double>(expertTokensNumType));
    call.option("quantMode", static_cast<double>(quantMode));
    call.option("activeNum", static_cast<double>(activeNum));
    call.option("expertCapacity", dropPadMode == 1 ? static_cast<double>(expertCapacity) : 0);
    const Shape range = activeExpertRangeOptional != nullptr
                            ? integers_of("activeExpertRangeOptional", activeExpertRangeOptional)
                            : Shape();
    return plan_init_routing_v3(
        {call.input("x", x), call.input("expertIdx", expertIdx),
         call.optional_input("scaleOptional", scaleOptional),
         call.optional_input("offsetOptional", offsetOptional), activeNum, expertCapacity,
         expertNum, dropPadMode, expertTokensNumType, expertTokensNumFlag, quantMode, range,
         rowIdxType, call.output("expandedXOut", expandedXOut),
         call.output("expandedRowIdxOut", expandedRowIdxOut),
         call.optional_output("expertTokensCountOrCumsumOut", expertTokensCountOrCumsumOut),
         call.optional_output("expandedScaleOut", expandedScaleOut)});
  });
}

aclnnStatus aclnnMoeComputeExpertTokensGetWorkspaceSize(const aclTensor* sortedExperts,
                                                        int64_t numExperts, const aclTensor* out,
                                                        uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeComputeExpertTokens, workspaceSize, executor, [&](Call& call) {
    call.option("numExperts", static_cast<double>(numExperts));
    const Tensor sorted = call.input("sortedExperts", sortedExperts);
    return plan_expert_totals(sorted, numExperts, call.output("out", out));
  });
}

aclnnStatus aclnnMoeTokenPermuteGetWorkspaceSize(
    const aclTensor* tokens, const aclTensor* indices, int64_t numOutTokensOptional,
    bool paddedModeOptional, aclTensor* permuteTokensOut, aclTensor* sortedIndicesOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeTokenPermute, workspaceSize, executor, [&](Call& call) {
    return plan_token_permute({call.input("tokens", tokens), call.input("indices", indices),
                               numOutTokensOptional, paddedModeOptional,
                               call.output("permuteTokensOut", permuteTokensOut),
                               call.output("sortedIndicesOut", sortedIndicesOut)});
  });
}

aclnnStatus aclnnMoeTokenUnpermuteGetWorkspaceSize(const aclTensor* permutedTokens,
                                                   const aclTensor* sortedIndices,
                                                   const aclTensor* probsOptional, bool paddedMode,
                                                   const aclIntArray* restoreShapeOptional,
                                                   aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeTokenUnpermute, workspaceSize, executor, [&](Call& call) {
    if (restoreShapeOptional != nullptr && !paddedMode) {
      const Shape shape = integers_of("restoreShapeOptional", restoreShapeOptional);
      require(shape.empty() || shape == checked_tensor("out", out).shape,
              "restoreShapeOptional is {}; without paddedMode it must be null, or out's shape",
              shape);
    }
    return plan_token_unpermute(
        {call.input("permutedTokens", permutedTokens), call.input("sortedIndices", sortedIndices),
         call.optional_input("probsOptional", probsOptional), paddedMode, call.output("out", out)});
  });
}

aclnnStatus aclnnMoeFinalizeRoutingGetWorkspaceSize(const aclTensor* expandedX, const aclTensor* x1,
                                                    const aclTensor* x2Optional,
                                                    const aclTensor* bias, const aclTensor* scales,
                                                    const aclTensor* expandedRowIdx,
                                                    const aclTensor* expandedExpertIdx,
                                                    const aclTensor* out, uint64_t* workspaceSize,
                                                    aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeFinalizeRouting, workspaceSize, executor, [&](Call& call) {
    CombineArguments arguments{.rows = call.input("expandedX", expandedX),
                               .first_residual = call.input("x1", x1),
                               .second_residual = call.optional_input("x2Optional", x2Optional),
                               .bias = call.input("bias", bias),
                               .weights = call.input("scales", scales)};
    arguments.index = call.input("expandedRowIdx", expandedRowIdx);
    arguments.experts = call.input("expandedExpertIdx", expandedExpertIdx);
    arguments.out = call.output("out", out);
    return plan_finalize_routing(arguments);
  });
}

aclnnStatus aclnnMoeFinalizeRoutingV2GetWorkspaceSize(
    const aclTensor* expandedX, const aclTensor* expandedRowIdx, const aclTensor* x1Optional,
    const aclTensor* x2Optional, const aclTensor* biasOptional, const aclTensor* scalesOptional,
    const aclTensor* expertIdxOptional, int64_t dropPadMode, const aclTensor* out,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnMoeFinalizeRoutingV2, workspaceSize, executor, [&](Call& call) {
    return plan_finalize_routing({call.input("expandedX", expandedX),
                                  call.input("expandedRowIdx", expandedRowIdx),
                                  call.optional_input("x1Optional", x1Optional),
                                  call.optional_input("x2Optional", x2Optional),
                                  call.optional_input("biasOptional", biasOptional),
                                  call.optional_input("scalesOptional", scalesOptional),
                                  call.optional_input("expertIdxOptional", expertIdxOptional),
                                  dropPadMode, call.output("out", out)});
  });
}
