// The entry points of the operators that join an activation to other steps.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "foothill/foothill.h"
#include "ops/fused/plain_swiglu.h"
#include "ops/fused/swiglu.h"

using namespace fh;

namespace {

SwigluTensors tensors_of(Call& call, const aclTensor* x, const aclTensor* weightScaleOptional,
                         const aclTensor* activationScaleOptional, const aclTensor* biasOptional,
                         const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
                         const aclTensor* groupIndexOptional, const aclTensor* yOut,
                         const aclTensor* scaleOut) {
  return {call.input("x", x),
          call.optional_input("weightScaleOptional", weightScaleOptional),
          call.optional_input("activationScaleOptional", activationScaleOptional),
          call.optional_input("biasOptional", biasOptional),
          call.optional_input("quantScaleOptional", quantScaleOptional),
          call.optional_input("quantOffsetOptional", quantOffsetOptional),
          call.optional_input("groupIndexOptional", groupIndexOptional),
          call.output("yOut", yOut),
          call.output("scaleOut", scaleOut)};
}

PlanPointer plan(Call& call, const SwigluTensors& tensors, const SwigluOptions& options) {
  call.option(
      "dynamic",
      options.quant_mode != nullptr && std::string_view(options.quant_mode) == "dynamic" ? 1 : 0);
  call.option("dstType", static_cast<double>(options.dst_type));
  call.option("activateDim", static_cast<double>(options.activate_dim));
  call.option("swigluMode", static_cast<double>(options.swiglu_mode));
  call.option("clampLimit", options.clamp_limit);
  call.option("gluAlpha", options.glu_alpha);
  call.option("gluBias", options.glu_bias);
  return plan_dequant_swiglu_quant(tensors, options);
}

}  // namespace

aclnnStatus aclnnDequantSwigluQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weightScaleOptional,
    const aclTensor* activationScaleOptional, const aclTensor* biasOptional,
    const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
    const aclTensor* groupIndexOptional, bool activateLeft, char* quantModeOptional,
    const aclTensor* yOut, const aclTensor* scaleOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnDequantSwigluQuant, workspaceSize, executor, [&](Call& call) {
    return plan(
        call,
        tensors_of(call, x, weightScaleOptional, activationScaleOptional, biasOptional,
                   quantScaleOptional, quantOffsetOptional, groupIndexOptional, yOut, scaleOut),
        {activateLeft, quantModeOptional});
  });
}

aclnnStatus aclnnDequantSwigluQuantV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* weightScaleOptional,
    const aclTensor* activationScaleOptional, const aclTensor* biasOptional,
    const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
    const aclTensor* groupIndexOptional, bool activateLeft, char* quantModeOptional,
    int64_t dstType, char* roundModeOptional, int64_t activateDim, int64_t swigluMode,
    double clampLimit, double gluAlpha, double gluBias, const aclTensor* yOut,
    const aclTensor* scaleOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnDequantSwigluQuantV2, workspaceSize, executor, [&](Call& call) {
    return plan(
        call,
        tensors_of(call, x, weightScaleOptional, activationScaleOptional, biasOptional,
                   quantScaleOptional, quantOffsetOptional, groupIndexOptional, yOut, scaleOut),
        {activateLeft, quantModeOptional, dstType, roundModeOptional, activateDim, swigluMode,
         clampLimit, gluAlpha, gluBias});
  });
}

aclnnStatus foothillDequantSwigluQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weightScaleOptional,
    const aclTensor* activationScaleOptional, const aclTensor* biasOptional,
    const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
    const aclTensor* groupIndexOptional, bool activateLeft, char* quantModeOptional,
    int64_t dstType, char* roundModeOptional, int64_t activateDim, int64_t swigluMode,
    double clampLimit, double gluAlpha, double gluBias, const aclTensor* yOut,
    const aclTensor* scaleOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::foothillDequantSwigluQuant, workspaceSize, executor, [&](Call& call) {
    return plan(
        call,
        tensors_of(call, x, weightScaleOptional, activationScaleOptional, biasOptional,
                   quantScaleOptional, quantOffsetOptional, groupIndexOptional, yOut, scaleOut),
        {activateLeft, quantModeOptional, dstType, roundModeOptional, activateDim, swigluMode,
         clampLimit, gluAlpha, gluBias, true});
  });
}

aclnnStatus aclnnSwiGluGetWorkspaceSize(const aclTensor* x, int64_t dim, const aclTensor* out,
                                        uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnSwiGlu, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("x", x);
    return plan_swiglu(source, dim, call.output("out", out));
  });
}

aclnnStatus aclnnSwiGluQuantGetWorkspaceSize(const aclTensor* x,
                                             const aclTensor* smoothScalesOptional,
                                             const aclTensor* offsetsOptional,
                                             const aclTensor* groupIndexOptional, bool activateLeft,
                                             char* quantModeOptional, const aclTensor* yOut,
                                             const aclTensor* scaleOut, uint64_t* workspaceSize,
                                             aclOpExecutor** executor) {
  return first_phase(entry::aclnnSwiGluQuant, workspaceSize, executor, [&](Call& call) {
    return plan_swiglu_quant(
        {call.input("x", x), call.optional_input("smoothScalesOptional", smoothScalesOptional),
         call.optional_input("offsetsOptional", offsetsOptional),
         call.input("groupIndexOptional", groupIndexOptional), activateLeft, quantModeOptional, 0,
         ACL_INT8, call.output("yOut", yOut), call.optional_output("scaleOut", scaleOut)});
  });
}

aclnnStatus aclnnSwiGluQuantV2GetWorkspaceSize(
    const aclTensor* x, const aclTensor* smoothScalesOptional, const aclTensor* offsetsOptional,
    const aclTensor* groupIndexOptional, bool activateLeft, char* quantModeOptional,
    int64_t groupListType, int64_t dstType, const aclTensor* yOut, const aclTensor* scaleOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnSwiGluQuantV2, workspaceSize, executor, [&](Call& call) {
    return plan_swiglu_quant(
        {call.input("x", x), call.optional_input("smoothScalesOptional", smoothScalesOptional),
         call.optional_input("offsetsOptional", offsetsOptional),
         call.optional_input("groupIndexOptional", groupIndexOptional), activateLeft,
         quantModeOptional, groupListType, dstType, call.output("yOut", yOut),
         call.optional_output("scaleOut", scaleOut)});
  });
}
