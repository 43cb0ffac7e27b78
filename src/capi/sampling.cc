// The entry point that a server's sampler calls.
#include "aclnnop/aclnn_ops_nn.h"
#include "capi/call.h"
#include "ops/sampling/top_k_top_p.h"

using namespace fh;

aclnnStatus aclnnApplyTopKTopPGetWorkspaceSize(const aclTensor* logits, const aclTensor* p,
                                               const aclTensor* k, aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnApplyTopKTopP, workspaceSize, executor, [&](Call& call) {
    return plan_top_k_top_p({call.input("logits", logits), call.optional_input("p", p),
                             call.optional_input("k", k), call.output("out", out)});
  });
}
