// The entry points of the quantizers and their inverses.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "foothill/foothill.h"
#include "ops/quantize/dequantize.h"
#include "ops/quantize/dynamic.h"
#include "ops/quantize/mx.h"
#include "ops/quantize/quant_param.h"
#include "ops/quantize/static.h"

using namespace fh;

aclnnStatus aclnnDynamicQuantGetWorkspaceSize(const aclTensor* x,
                                              const aclTensor* smoothScalesOptional,
                                              const aclTensor* yOut, const aclTensor* scaleOut,
                                              uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicQuant, workspaceSize, executor, [&](Call& call) {
    return plan_dynamic_quant({call.input("x", x),
                               call.optional_input("smoothScalesOptional", smoothScalesOptional),
                               {},
                               {},
                               call.output("yOut", yOut),
                               call.output("scaleOut", scaleOut)});
  });
}

aclnnStatus aclnnDynamicQuantV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScalesOptional, const aclTensor* groupIndexOptional,
    int64_t dstType, const aclTensor* yOut, const aclTensor* scaleOut, const aclTensor* offsetOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicQuantV2, workspaceSize, executor, [&](Call& call) {
    return plan_dynamic_quant(
        {call.input("x", x), call.optional_input("smoothScalesOptional", smoothScalesOptional),
         call.optional_input("groupIndexOptional", groupIndexOptional), dstType,
         call.output("yOut", yOut), call.output("scaleOut", scaleOut),
         call.optional_output("offsetOut", offsetOut)});
  });
}

aclnnStatus aclnnDynamicMxQuantGetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                int64_t dstType, int64_t blockSize,
                                                int64_t scaleAlg, const aclTensor* y,
                                                const aclTensor* mxscale, uint64_t* workspaceSize,
                                                aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicMxQuant, workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg, 0, 0,
                          call.output("y", y), call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicMxQuantV2GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                  int64_t dstType, int64_t blockSize,
                                                  int64_t scaleAlg, double dstTypeMax,
                                                  const aclTensor* y, const aclTensor* mxscale,
                                                  uint64_t* workspaceSize,
                                                  aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicMxQuantV2, workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg,
                          dstTypeMax, 0, call.output("y", y), call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicMxQuantV3GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode,
                                                  int64_t dstType, int64_t blockSize,
                                                  int64_t scaleAlg, double dstTypeMax,
                                                  double maxLowBound, const aclTensor* y,
                                                  const aclTensor* mxscale, uint64_t* workspaceSize,
                                                  aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicMxQuantV3, workspaceSize, executor, [&](Call& call) {
    return plan_mx_quant({call.input("x", x), axis, roundMode, dstType, blockSize, scaleAlg,
                          dstTypeMax, maxLowBound, call.output("y", y),
                          call.output("mxscale", mxscale)});
  });
}

aclnnStatus aclnnDynamicDualLevelMxQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScale, char* roundMode, int64_t level0BlockSize,
    int64_t level1BlockSize, const aclTensor* y, const aclTensor* level0Scale,
    const aclTensor* level1Scale, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicDualLevelMxQuant, workspaceSize, executor, [&](Call& call) {
    return plan_dual_level_quant(
        {call.input("x", x), call.optional_input("smoothScale", smoothScale), roundMode,
         level0BlockSize, level1BlockSize, call.output("y", y),
         call.output("level0Scale", level0Scale), call.output("level1Scale", level1Scale)});
  });
}

aclnnStatus aclnnTransQuantParamV2GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(entry::aclnnTransQuantParamV2, workspaceSize, executor, [&](Call& call) {
    return plan_trans_quant_param({call.input("scale", scale),
                                   call.optional_input("offset", offset), 0,
                                   call.output("out", out)});
  });
}

aclnnStatus aclnnTransQuantParamV3GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   int64_t roundMode, const aclTensor* out,
                                                   uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(entry::aclnnTransQuantParamV3, workspaceSize, executor, [&](Call& call) {
    return plan_trans_quant_param({call.input("scale", scale),
                                   call.optional_input("offset", offset), roundMode,
                                   call.output("out", out)});
  });
}

aclnnStatus foothillUnpackWeightGetWorkspaceSize(const aclTensor* packed, aclDataType valueType,
                                                 aclTensor* out, uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(entry::foothillUnpackWeight, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("packed", packed);
    return plan_unpack(source, valueType, call.output("out", out));
  });
}

aclnnStatus foothillDequantizeMxGetWorkspaceSize(const aclTensor* codes, const aclTensor* mxscale,
                                                 int64_t axis, int64_t blockSize, aclTensor* out,
                                                 uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(entry::foothillDequantizeMx, workspaceSize, executor, [&](Call& call) {
    return plan_dequantize({call.input("codes", codes),
                            {},
                            call.input("mxscale", mxscale),
                            axis,
                            blockSize,
                            call.output("out", out)});
  });
}

aclnnStatus foothillDequantizeDualLevelGetWorkspaceSize(const aclTensor* codes,
                                                        const aclTensor* level0Scale,
                                                        const aclTensor* level1Scale,
                                                        aclTensor* out, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return first_phase(entry::foothillDequantizeDualLevel, workspaceSize, executor, [&](Call& call) {
    return plan_dequantize({call.input("codes", codes), call.input("level0Scale", level0Scale),
                            call.input("level1Scale", level1Scale), -1, kBlock,
                            call.output("out", out)});
  });
}

aclnnStatus aclnnQuantizeGetWorkspaceSize(const aclTensor* x, const aclTensor* scales,
                                          const aclTensor* zeroPoints, aclDataType dtype,
                                          int32_t axis, aclTensor* out, uint64_t* workspaceSize,
                                          aclOpExecutor** executor) {
  return first_phase(entry::aclnnQuantize, workspaceSize, executor, [&](Call& call) {
    return plan_quantize({call.input("x", x), call.input("scales", scales),
                          call.optional_input("zeroPoints", zeroPoints), dtype, axis,
                          call.output("out", out)});
  });
}

aclnnStatus aclnnAscendQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* scale,
                                             const aclTensor* offset, bool sqrtMode,
                                             const char* roundMode, int32_t dstType,
                                             const aclTensor* y, uint64_t* workspaceSize,
                                             aclOpExecutor** executor) {
  return first_phase(entry::aclnnAscendQuant, workspaceSize, executor, [&](Call& call) {
    return plan_ascend_quant({call.input("x", x), call.input("scale", scale),
                              call.optional_input("offset", offset), sqrtMode, roundMode, dstType,
                              -1, call.output("y", y)});
  });
}

aclnnStatus aclnnAscendQuantV3GetWorkspaceSize(const aclTensor* x, const aclTensor* scale,
                                               const aclTensor* offset, bool sqrtMode,
                                               const char* roundMode, int32_t dstType, int32_t axis,
                                               const aclTensor* y, uint64_t* workspaceSize,
                                               aclOpExecutor** executor) {
  return first_phase(entry::aclnnAscendQuantV3, workspaceSize, executor, [&](Call& call) {
    return plan_ascend_quant({call.input("x", x), call.input("scale", scale),
                              call.optional_input("offset", offset), sqrtMode, roundMode, dstType,
                              axis, call.output("y", y)});
  });
}

aclnnStatus aclnnAscendAntiQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* scale,
                                                 const aclTensor* offset, int64_t dstType,
                                                 bool sqrtMode, const aclTensor* y,
                                                 uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(entry::aclnnAscendAntiQuant, workspaceSize, executor, [&](Call& call) {
    return plan_anti_quant({call.input("x", x), call.input("scale", scale),
                            call.optional_input("offset", offset), dstType, sqrtMode,
                            call.output("y", y)});
  });
}

aclnnStatus aclnnDynamicQuantV3GetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScalesOptional, const aclTensor* groupIndexOptional,
    int64_t dstType, bool isSymmetrical, const char* quantMode, const aclTensor* yOut,
    const aclTensor* scaleOut, const aclTensor* offsetOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnDynamicQuantV3, workspaceSize, executor, [&](Call& call) {
    return plan_dynamic_quant_v3(
        {call.input("x", x), call.optional_input("smoothScalesOptional", smoothScalesOptional),
         call.optional_input("groupIndexOptional", groupIndexOptional), dstType,
         call.output("yOut", yOut), call.output("scaleOut", scaleOut),
         call.optional_output("offsetOut", offsetOut)},
        isSymmetrical, quantMode);
  });
}
