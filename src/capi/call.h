// The two phases that every operator shares.
#pragma once

#include <cstdint>

#include "capi/descriptors.h"
#include "capi/guard.h"
#include "chips/facts.h"
#include "runtime/executor.h"
#include "runtime/threads.h"

namespace fh {

// Copies a descriptor, after the checks that hold for any operator.
Tensor checked_tensor(const char* name, const aclTensor* tensor);

// Collects a call's tensors. Name them in the prototype's order: aclSetTensorAddr counts by it.
class Call {
 public:
  explicit Call(const char* op);

  Tensor input(const char* name, const aclTensor* tensor);
  Tensor output(const char* name, const aclTensor* tensor);
  OptionalTensor optional_input(const char* name, const aclTensor* tensor);
  OptionalTensor optional_output(const char* name, const aclTensor* tensor);

  // Records an argument that a chip may restrict.
  void option(const char* name, double value);

  void finish(PlanPointer plan, uint64_t* workspace_bytes, aclOpExecutor** handle);

 private:
  OptionalTensor add(const char* name, const aclTensor* tensor, Role role);
  Tensor add_present(const char* name, const aclTensor* tensor, Role role);

  Executor executor_;
  Chip chip_ = active_chip();
  bool keeps_facts_ = chip_.family != kAnyChip || is_checking();
  Facts facts_;
};

// make_plan(call) names the tensors and returns the operator's plan.
template <typename MakePlan>
aclnnStatus first_phase(const char* op, uint64_t* workspace_bytes, aclOpExecutor** handle,
                        const MakePlan& make_plan) {
  return guard(op, [&] {
    non_null(workspace_bytes, "workspaceSize");
    non_null(handle, "executor");
    const DefaultFloatModes modes;
    Call call(op);
    call.finish(make_plan(call), workspace_bytes, handle);
  });
}

aclnnStatus second_phase(const char* op, void* workspace, uint64_t workspace_bytes,
                         aclOpExecutor* executor, aclrtStream stream);

}  // namespace fh
