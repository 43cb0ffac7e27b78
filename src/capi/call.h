// The two phases that every operator shares.
#pragma once

#include <cstdint>

#include "capi/descriptors.h"
#include "capi/guard.h"
#include "chips/table.h"
#include "numeric/unhandled.h"
#include "runtime/executor.h"
#include "runtime/threads.h"

namespace fh {

// Copies a descriptor, after the checks that hold for any operator.
Tensor checked_tensor(const char* name, const aclTensor* tensor);

Shape integers_of(const char* name, const aclIntArray* array);

inline constexpr size_t kLongestList = 4096;

// Collects a call's tensors. Name them in the prototype's order: aclSetTensorAddr counts by it.
class Call {
 public:
  explicit Call(const Operator& op);

  Tensor input(const char* name, const aclTensor* tensor);
  Tensor output(const char* name, const aclTensor* tensor);
  // Read, and then changed in place.
  Tensor in_out(const char* name, const aclTensor* tensor);
  OptionalTensor optional_input(const char* name, const aclTensor* tensor);
  OptionalTensor optional_output(const char* name, const aclTensor* tensor);

  // Members are named "x[0]", "x[1]". An optional list that is null or empty has none.
  TensorList input_list(const char* name, const aclTensorList* list);
  TensorList output_list(const char* name, const aclTensorList* list);
  TensorList optional_input_list(const char* name, const aclTensorList* list);
  TensorList optional_output_list(const char* name, const aclTensorList* list);

  // For an input that a chip reads in the first phase, outside any stream.
  void read_on_host(const Tensor& input) const;

  // Records an argument that a chip may restrict.
  void option(const char* name, double value);
  void option(const char* name, std::string_view text);
  // The value of a real scalar, recorded as an option.
  double scalar(const char* name, const aclScalar* scalar);

  void finish(PlanPointer plan, uint64_t* workspace_bytes, aclOpExecutor** handle);

 private:
  Tensor add(const char* name, const aclTensor* tensor, Role role);
  OptionalTensor add_optional(const char* name, const aclTensor* tensor, Role role);
  TensorList add_list(const char* name, const aclTensorList* list, Role role, bool required);
  void begin_operand(const char* name);
  void add_absent(const char* name, Role role);
  Tensor add_tensor(Slot slot, const aclTensor* tensor);

  const Operator& op_;
  Executor executor_;
  Chip chip_ = ruling_chip();
  bool is_ruled_, keeps_facts_ = is_ruled_ || is_checking();
  Facts facts_;
  UnhandledTypes unhandled_;
};

// make_plan(call) names the tensors and returns the operator's plan.
template <typename MakePlan>
aclnnStatus first_phase(const Operator& op, uint64_t* workspace_bytes, aclOpExecutor** handle,
                        const MakePlan& make_plan) {
  return guard(op.name, [&] {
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
