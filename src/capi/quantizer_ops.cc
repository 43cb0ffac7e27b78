// The entry points of the quantizers and their inverses.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "foothill/foothill.h"
#include "ops/decode/plan.h"
#include "ops/dynamic_quant/plan.h"
#include "ops/mx_quant/plan.h"
#include "ops/trans_quant_param/plan.h"

using namespace fh;

aclnnStatus aclnnDynamicQuantGetWorkspaceSize(const aclTensor* x,
                                              const aclTensor* smoothScalesOptional,
                                              const aclTensor* yOut, const aclTensor* scaleOut,
                                              uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase("aclnnDynamicQuant", workspaceSize, executor, [&](Call& call) {
    return plan_dynamic_quant({call.input("x", x),
                               call.optional_input("smoothScalesOptional", smoothScalesOptional),
                               {},
                               {},
                               call.output("yOut", yOut),
                               call.output("scaleOut", scaleOut)});
  });
}

aclnnStatus aclnnDynamicQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                              aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDynamicQuantV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScalesOptional, const aclTensor* groupIndexOptional,
    int64_t dstType, const aclTensor* yOut, const aclTensor* scaleOut, const aclTensor* offsetOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase("aclnnDynamicQuantV2", workspaceSize, executor, [&](Call& call) {
    return plan_dynamic_quant(
        {call.input("x", x), call.optional_input("smoothScalesOptional", smoothScalesOptional),
         call.optional_input("groupIndexOptional", groupIndexOptional), dstType,
         call.output("yOut", yOut), call.output("scaleOut", scaleOut),
         call.optional_output("offsetOut", offsetOut)});
  });
}

aclnnStatus aclnnDynamicQuantV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDynamicMxQuantGetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                int64_t dstType, int64_t blockSize,
                                                int64_t scaleAlg, const aclTensor* y,
                                                const aclTensor* mxscale, uint64_t* workspaceSize,
                                                aclOpExecutor** executor) {
  return first_phase("aclnnDynamicMxQuant", workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg, 0, 0,
                          call.output("y", y), call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicMxQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDynamicMxQuantV2GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                  int64_t dstType, int64_t blockSize,
                                                  int64_t scaleAlg, double dstTypeMax,
                                                  const aclTensor* y, const aclTensor* mxscale,
                                                  uint64_t* workspaceSize,
                                                  aclOpExecutor** executor) {
  return first_phase("aclnnDynamicMxQuantV2", workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg,
                          dstTypeMax, 0, call.output("y", y), call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicMxQuantV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                  aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDynamicMxQuantV3GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                  int64_t dstType, int64_t blockSize,
                                                  int64_t scaleAlg, double dstTypeMax,
                                                  double maxLowBound, const aclTensor* y,
                                                  const aclTensor* mxscale, uint64_t* workspaceSize,
                                                  aclOpExecutor** executor) {
  return first_phase("aclnnDynamicMxQuantV3", workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg,
                          dstTypeMax, maxLowBound, call.output("y", y),
                          call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicMxQuantV3(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                  aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDynamicDualLevelMxQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScale, char* roundMode, int64_t level0BlockSize,
    int64_t level1BlockSize, const aclTensor* y, const aclTensor* level0Scale,
    const aclTensor* level1Scale, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase("aclnnDynamicDualLevelMxQuant", workspaceSize, executor, [&](Call& call) {
    return plan_dual_level_quant(
        {call.input("x", x), call.optional_input("smoothScale", smoothScale), roundMode,
         level0BlockSize, level1BlockSize, call.output("y", y),
         call.output("level0Scale", level0Scale), call.output("level1Scale", level1Scale)});
  });
}

aclnnStatus aclnnDynamicDualLevelMxQuant(void* workspace, uint64_t workspaceSize,
                                         aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnTransQuantParamV2GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase("aclnnTransQuantParamV2", workspaceSize, executor, [&](Call& call) {
    return plan_trans_quant_param({call.input("scale", scale),
                                   call.optional_input("offset", offset), 0,
                                   call.output("out", out)});
  });
}

aclnnStatus aclnnTransQuantParamV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnTransQuantParamV3GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   int64_t roundMode, const aclTensor* out,
                                                   uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase("aclnnTransQuantParamV3", workspaceSize, executor, [&](Call& call) {
    return plan_trans_quant_param({call.input("scale", scale),
                                   call.optional_input("offset", offset), roundMode,
                                   call.output("out", out)});
  });
}

aclnnStatus aclnnTransQuantParamV3(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus foothillDequantizeMxGetWorkspaceSize(const aclTensor* codes, const aclTensor* mxscale,
                                                 int64_t axis, int64_t blockSize, aclTensor* out,
                                                 uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase("foothillDequantizeMx", workspaceSize, executor, [&](Call& call) {
    return plan_dequantize({call.input("codes", codes),
                            {},
                            call.input("mxscale", mxscale),
                            axis,
                            blockSize,
                            call.output("out", out)});
  });
}

aclnnStatus foothillDequantizeMx(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                 aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus foothillDequantizeDualLevelGetWorkspaceSize(const aclTensor* codes,
                                                        const aclTensor* level0Scale,
                                                        const aclTensor* level1Scale,
                                                        aclTensor* out, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return first_phase("foothillDequantizeDualLevel", workspaceSize, executor, [&](Call& call) {
    return plan_dequantize({call.input("codes", codes), call.input("level0Scale", level0Scale),
                            call.input("level1Scale", level1Scale), -1, kBlock,
                            call.output("out", out)});
  });
}

aclnnStatus foothillDequantizeDualLevel(void* workspace, uint64_t workspaceSize,
                                        aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
