// The entry points that change a type or a layout.
#include "aclnnop/aclnn_ops_math.h"
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "ops/cast/plan.h"
#include "ops/format_cast/plan.h"
#include "ops/int4_pack/plan.h"

using namespace fh;

aclnnStatus aclnnCastGetWorkspaceSize(const aclTensor* self, aclDataType dtype, aclTensor* out,
                                      uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase("aclnnCast", workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("self", self);
    return plan_cast(source, dtype, call.output("out", out));
  });
}

aclnnStatus aclnnCast(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                      aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnConvertWeightToINT4PackGetWorkspaceSize(const aclTensor* weight,
                                                         aclTensor* weightInt4Pack,
                                                         uint64_t* workspaceSize,
                                                         aclOpExecutor** executor) {
  return first_phase("aclnnConvertWeightToINT4Pack", workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("weight", weight);
    return plan_int4_pack(source, call.output("weightInt4Pack", weightInt4Pack));
  });
}

aclnnStatus aclnnConvertWeightToINT4Pack(void* workspace, uint64_t workspaceSize,
                                         aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnNpuFormatCastCalculateSizeAndFormat(const aclTensor* srcTensor, int dstFormat,
                                                     int additionalDtype, int64_t** dstShape,
                                                     uint64_t* dstShapeSize, int* actualFormat) {
  return guard(__func__, [&] {
    non_null(actualFormat, "actualFormat");
    const StorageChoice choice =
        choose_storage(checked_tensor("srcTensor", srcTensor), dstFormat, additionalDtype);
    hand_over(choice.shape, dstShape, "dstShape", dstShapeSize, "dstShapeSize");
    *actualFormat = choice.format;
  });
}

aclnnStatus aclnnNpuFormatCastGetWorkspaceSize(const aclTensor* srcTensor, aclTensor* dstTensor,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase("aclnnNpuFormatCast", workspaceSize, executor, [&](Call& call) {
    const Tensor source = call.input("srcTensor", srcTensor);
    return plan_format_cast(source, call.output("dstTensor", dstTensor));
  });
}

aclnnStatus aclnnNpuFormatCast(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                               aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
