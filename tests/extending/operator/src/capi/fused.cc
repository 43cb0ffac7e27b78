#include "aclnnop/aclnn_scale_and_sum.h"
#include "capi/call.h"
#include "ops/fused/scale_and_sum.h"

using namespace fh;

aclnnStatus aclnnScaleAndSumGetWorkspaceSize(const aclTensorList* x, const aclIntArray* factors,
                                             const aclScalar* shift, aclTensor* totalRef,
                                             const aclTensorList* outOptional,
                                             uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnScaleAndSum, workspaceSize, executor, [&](Call& call) {
    return plan_scale_and_sum({call.input_list("x", x), integers_of("factors", factors),
                               call.scalar("shift", shift), call.in_out("totalRef", totalRef),
                               call.optional_output_list("outOptional", outOptional)});
  });
}
