#include "capi/call.h"

#include "capi/lifetimes.h"
#include "chips/enforce.h"
#include "tensor/rules.h"

namespace fh {

Tensor checked_tensor(const char* name, const aclTensor* tensor) {
  Tensor copy{*live(tensor, name), name};
  require_addressable(copy);
  return copy;
}

Call::Call(const char* op) {
  constexpr size_t kMostTensors = 10;
  validate_settings();
  if (chip_.family != kAnyChip) require_operator(chip_, op);
  executor_.op = op;
  executor_.operands.reserve(kMostTensors);
  executor_.addresses.reserve(kMostTensors);
}

Tensor Call::input(const char* name, const aclTensor* tensor) {
  return add_present(name, tensor, Role::kInput);
}
Tensor Call::output(const char* name, const aclTensor* tensor) {
  return add_present(name, tensor, Role::kOutput);
}
OptionalTensor Call::optional_input(const char* name, const aclTensor* tensor) {
  return add(name, tensor, Role::kInput);
}
OptionalTensor Call::optional_output(const char* name, const aclTensor* tensor) {
  return add(name, tensor, Role::kOutput);
}

OptionalTensor Call::add(const char* name, const aclTensor* tensor, Role role) {
  if (tensor != nullptr) return add_present(name, tensor, role);
  executor_.operands.push_back({name, role, false, true});
  executor_.addresses.push_back(nullptr);
  return std::nullopt;
}

Tensor Call::add_present(const char* name, const aclTensor* tensor, Role role) {
  Tensor copy = checked_tensor(name, tensor);
  if (role == Role::kOutput) require_writable(copy);
  copy.slot = executor_.operands.size();
  executor_.operands.push_back({name, role, true, copy.count() == 0});
  executor_.addresses.push_back(tensor->data);
  if (keeps_facts_) facts_.tensors.push_back(copy);
  if (logs_calls()) {
    executor_.description += fmt::format("{}{}={}{}{}", copy.slot > 0 ? ", " : "", name, copy.dtype,
                                         copy.shape, copy.is_nz() ? " NZ" : "");
  }
  return copy;
}

void Call::option(const char* name, double value) {
  if (keeps_facts_) facts_.options.emplace_back(name, value);
}

void Call::finish(PlanPointer plan, uint64_t* workspace_bytes, aclOpExecutor** handle) {
  if (chip_.family != kAnyChip) enforce_rules(chip_, executor_.op, facts_);
  executor_.tensors = std::move(facts_.tensors);
  const uint64_t bytes = plan->workspace_bytes();
  executor_.plan = std::move(plan);
  *handle = register_executor(std::move(executor_));
  *workspace_bytes = bytes;
}

aclnnStatus second_phase(const char* op, void* workspace, uint64_t workspace_bytes,
                         aclOpExecutor* executor, aclrtStream stream) {
  return guard(op, [&] { launch(op, workspace, workspace_bytes, executor, stream); });
}

}  // namespace fh
