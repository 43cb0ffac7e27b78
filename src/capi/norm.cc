// The entry points of the norms.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "capi/lifetimes.h"
#include "ops/norm/rms_norm.h"

using namespace fh;

aclnnStatus aclnnRmsNormGetWorkspaceSize(const aclTensor* x, const aclTensor* gamma, double epsilon,
                                         const aclTensor* yOut, const aclTensor* rstdOut,
                                         uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnRmsNorm, workspaceSize, executor, [&](Call& call) {
    return plan_rms_norm({call.input("x", x),
                          {},
                          call.input("gamma", gamma),
                          epsilon,
                          call.output("yOut", yOut),
                          call.optional_output("rstdOut", rstdOut)});
  });
}

aclnnStatus aclnnAddRmsNormGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                            const aclTensor* gamma, double epsilon,
                                            const aclTensor* yOut, const aclTensor* rstdOut,
                                            const aclTensor* xOut, uint64_t* workspaceSize,
                                            aclOpExecutor** executor) {
  return first_phase(entry::aclnnAddRmsNorm, workspaceSize, executor, [&](Call& call) {
    return plan_rms_norm({call.input("x1", x1), call.input("x2", x2), call.input("gamma", gamma),
                          epsilon, call.output("yOut", yOut),
                          call.optional_output("rstdOut", rstdOut), call.output("xOut", xOut)});
  });
}

aclnnStatus aclnnRmsNormQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* gamma,
                                              const aclTensor* beta, const aclTensor* scale,
                                              const aclTensor* offset, double epsilon, aclTensor* y,
                                              uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnRmsNormQuant, workspaceSize, executor, [&](Call& call) {
    return plan_rms_norm_quant({call.input("x", x), call.input("gamma", gamma),
                                call.input("beta", beta), call.input("scale", scale),
                                call.input("offset", offset), epsilon, call.output("y", y)});
  });
}

aclnnStatus aclnnAddRmsNormQuantGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma, const aclTensor* scales1,
    const aclTensor* scales2Optional, const aclTensor* zeroPoints1Optional,
    const aclTensor* zeroPoints2Optional, int64_t axis, double epsilon, bool divMode,
    aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnAddRmsNormQuant, workspaceSize, executor, [&](Call& call) {
    return plan_add_rms_norm_quant({call.input("x1", x1),
                                    call.input("x2", x2),
                                    call.input("gamma", gamma),
                                    call.input("scales1", scales1),
                                    call.optional_input("scales2Optional", scales2Optional),
                                    call.optional_input("zeroPoints1Optional", zeroPoints1Optional),
                                    call.optional_input("zeroPoints2Optional", zeroPoints2Optional),
                                    {},
                                    axis,
                                    epsilon,
                                    divMode,
                                    call.output("y1Out", y1Out),
                                    call.optional_output("y2Out", y2Out),
                                    call.output("xOut", xOut)});
  });
}

aclnnStatus aclnnAddRmsNormQuantV2GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma, const aclTensor* scales1,
    const aclTensor* scales2Optional, const aclTensor* zeroPoints1Optional,
    const aclTensor* zeroPoints2Optional, const aclTensor* betaOptional, int64_t axis,
    double epsilon, bool divMode, aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
    aclTensor* rmsNormOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnAddRmsNormQuantV2, workspaceSize, executor, [&](Call& call) {
    return plan_add_rms_norm_quant(
        {call.input("x1", x1), call.input("x2", x2), call.input("gamma", gamma),
         call.input("scales1", scales1), call.optional_input("scales2Optional", scales2Optional),
         call.optional_input("zeroPoints1Optional", zeroPoints1Optional),
         call.optional_input("zeroPoints2Optional", zeroPoints2Optional),
         call.optional_input("betaOptional", betaOptional), axis, epsilon, divMode,
         call.output("y1Out", y1Out), call.optional_output("y2Out", y2Out),
         call.output("xOut", xOut), call.optional_output("rmsNormOut", rmsNormOut)});
  });
}

aclnnStatus aclnnAddRmsNormDynamicQuantGetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
    const aclTensor* smoothScale1Optional, const aclTensor* smoothScale2Optional, double epsilon,
    const aclTensor* y1Out, const aclTensor* y2Out, const aclTensor* xOut,
    const aclTensor* scale1Out, const aclTensor* scale2Out, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnAddRmsNormDynamicQuant, workspaceSize, executor, [&](Call& call) {
    return plan_add_rms_norm_dynamic_quant(
        {call.input("x1", x1),
         call.input("x2", x2),
         call.input("gamma", gamma),
         call.optional_input("smoothScale1Optional", smoothScale1Optional),
         call.optional_input("smoothScale2Optional", smoothScale2Optional),
         {},
         epsilon,
         {},
         call.optional_output("y1Out", y1Out),
         call.optional_output("y2Out", y2Out),
         call.output("xOut", xOut),
         call.optional_output("scale1Out", scale1Out),
         call.optional_output("scale2Out", scale2Out)});
  });
}

aclnnStatus aclnnAddRmsNormDynamicQuantV2GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
    const aclTensor* smoothScale1Optional, const aclTensor* smoothScale2Optional,
    const aclTensor* betaOptional, double epsilon, const aclBoolArray* outputMaskOptional,
    const aclTensor* y1Out, const aclTensor* y2Out, const aclTensor* xOut,
    const aclTensor* scale1Out, const aclTensor* scale2Out, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(
      entry::aclnnAddRmsNormDynamicQuantV2, workspaceSize, executor, [&](Call& call) {
        const std::vector<bool> mask = outputMaskOptional != nullptr
                                           ? live(outputMaskOptional, "outputMaskOptional")->values
                                           : std::vector<bool>();
        return plan_add_rms_norm_dynamic_quant(
            {call.input("x1", x1), call.input("x2", x2), call.input("gamma", gamma),
             call.optional_input("smoothScale1Optional", smoothScale1Optional),
             call.optional_input("smoothScale2Optional", smoothScale2Optional),
             call.optional_input("betaOptional", betaOptional), epsilon, mask,
             call.optional_output("y1Out", y1Out), call.optional_output("y2Out", y2Out),
             call.output("xOut", xOut), call.optional_output("scale1Out", scale1Out),
             call.optional_output("scale2Out", scale2Out)});
      });
}
