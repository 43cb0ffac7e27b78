// The entry points that change a type or a layout.
#include "aclnnop/aclnn_ops_math.h"
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "capi/lifetimes.h"
#include "chips/enforce.h"
#include "foothill/foothill.h"
#include "ops/layout/cast.h"
#include "ops/layout/codes.h"
#include "ops/layout/format_cast.h"
#include "ops/layout/int4_pack.h"
#include "ops/layout/scatter_nd.h"
#include "ops/layout/trans_matmul_weight.h"

using namespace fh;

aclnnStatus aclnnCastGetWorkspaceSize(const aclTensor* self, aclDataType dtype, aclTensor* out,
                                      uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnCast, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("self", self);
    return plan_cast(source, dtype, call.output("out", out));
  });
}

aclnnStatus aclnnConvertWeightToINT4PackGetWorkspaceSize(const aclTensor* weight,
                                                         aclTensor* weightInt4Pack,
                                                         uint64_t* workspaceSize,
                                                         aclOpExecutor** executor) {
  return first_phase(entry::aclnnConvertWeightToINT4Pack, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("weight", weight);
    PlanPointer plan = plan_int4_pack(source, call.output("weightInt4Pack", weightInt4Pack));
    call.read_on_host(source);
    return plan;
  });
}

aclnnStatus aclnnNpuFormatCastCalculateSizeAndFormat(const aclTensor* srcTensor, int dstFormat,
                                                     int additionalDtype, int64_t** dstShape,
                                                     uint64_t* dstShapeSize, int* actualFormat) {
  return guard(__func__, [&] {
    non_null(actualFormat, "actualFormat");
    validate_settings();
    const Tensor source = checked_tensor("srcTensor", srcTensor);
    require_type(ruling_chip(), source.name, source.dtype);
    require_type(ruling_chip(), "additionalDtype", static_cast<aclDataType>(additionalDtype));
    const StorageChoice choice = choose_storage(source, dstFormat, additionalDtype);
    hand_over(choice.shape, dstShape, "dstShape", dstShapeSize, "dstShapeSize");
    *actualFormat = choice.format;
  });
}

aclnnStatus aclnnNpuFormatCastGetWorkspaceSize(const aclTensor* srcTensor, aclTensor* dstTensor,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnNpuFormatCast, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("srcTensor", srcTensor);
    return plan_format_cast(source, call.output("dstTensor", dstTensor));
  });
}

aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray* tensorShape,
                                           uint64_t* weightTensorSize) {
  return guard(__func__, [&] {
    *non_null(weightTensorSize, "weightTensorSize") =
        tiled_weight_size(live(tensorShape, "tensorShape")->values, ACL_FLOAT16, 3);
  });
}

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray* tensorShape, aclDataType dataType,
                                             uint64_t* weightTensorSize) {
  return guard(__func__, [&] {
    *non_null(weightTensorSize, "weightTensorSize") =
        tiled_weight_size(live(tensorShape, "tensorShape")->values, dataType, 6);
  });
}

aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(aclTensor* mmWeightRef, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  Descriptor tiled;
  const aclnnStatus status =
      first_phase(entry::aclnnTransMatmulWeight, workspaceSize, executor, [&](Call& call) {
        const Tensor weight = call.in_out("mmWeightRef", mmWeightRef);
        PlanPointer plan = plan_trans_matmul_weight(weight);
        tiled = tiled_weight(weight);
        return plan;
      });
  if (status == ACLNN_SUCCESS) static_cast<Descriptor&>(*mmWeightRef) = std::move(tiled);
  return status;
}

aclnnStatus foothillEncodeGetWorkspaceSize(const aclTensor* x, aclDataType valueType,
                                           const char* roundModeOptional, bool saturate,
                                           aclTensor* codes, uint64_t* workspaceSize,
                                           aclOpExecutor** executor) {
  return first_phase(entry::foothillEncode, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("x", x);
    return plan_encode(source, valueType, roundModeOptional, saturate, call.output("codes", codes));
  });
}

aclnnStatus foothillDecodeGetWorkspaceSize(const aclTensor* codes, aclDataType valueType,
                                           aclTensor* out, uint64_t* workspaceSize,
                                           aclOpExecutor** executor) {
  return first_phase(entry::foothillDecode, workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("codes", codes);
    return plan_decode(source, valueType, call.output("out", out));
  });
}

aclnnStatus foothillScatterNdGetWorkspaceSize(aclTensor* self, const aclTensor* indices,
                                              const aclTensor* updates, uint64_t* workspaceSize,
                                              aclOpExecutor** executor) {
  return first_phase(entry::foothillScatterNd, workspaceSize, executor, [&](Call& call) {
    const Tensor target = call.in_out("self", self), places = call.input("indices", indices);
    return plan_scatter_nd(target, places, call.input("updates", updates));
  });
}
