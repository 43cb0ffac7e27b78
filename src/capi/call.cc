#include "capi/call.h"

#include <unordered_set>

#include "capi/lifetimes.h"
#include "chips/enforce.h"
#include "runtime/lock.h"
#include "runtime/ordering.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Plans keep their tensors' names, so these live as long as the literals that the others are.
const char* member_name(const char* list, size_t member) {
  struct Names : std::unordered_set<std::string> {};
  std::string name = fmt::format("{}[{}]", list, member);
  const auto lock = lock_runtime();
  return immortal<Names>().insert(std::move(name)).first->c_str();
}

double real_value_of(const char* name, const aclScalar& scalar) {
  const uint8_t* bytes = scalar.bytes.data();
  if (scalar.dtype == ACL_DOUBLE) return load_unaligned<double>(bytes);
  if (scalar.dtype == ACL_INT64) return static_cast<double>(load_unaligned<int64_t>(bytes));
  if (scalar.dtype == ACL_INT32) return load_unaligned<int32_t>(bytes);
  if (scalar.dtype == ACL_BOOL) return bytes[0] != 0 ? 1 : 0;
  checked_dtype(name, scalar.dtype, {kFloatTypes, ACL_DOUBLE, ACL_INT32, ACL_INT64, ACL_BOOL});
  float value = 0;
  active_tier().kernels.convert(scalar.dtype, bytes, ACL_FLOAT, &value, 1);
  return value;
}

}  // namespace

Tensor checked_tensor(const char* name, const aclTensor* tensor) {
  Tensor copy{*live(tensor, name), name};
  require_addressable(copy);
  return copy;
}

Shape integers_of(const char* name, const aclIntArray* array) { return live(array, name)->values; }

Call::Call(const Operator& op) : op_(op), is_ruled_(!is_exempt() && has_rules(chip_, op)) {
  constexpr size_t kUsualTensors = 10;
  validate_settings();
  if (chip_.family != kAnyChip) require_operator(chip_, op);
  executor_.op = op.name;
  executor_.slots.reserve(kUsualTensors);
  executor_.addresses.reserve(kUsualTensors);
}

Tensor Call::input(const char* name, const aclTensor* tensor) {
  return add(name, tensor, Role::kInput);
}
Tensor Call::output(const char* name, const aclTensor* tensor) {
  return add(name, tensor, Role::kOutput);
}
Tensor Call::in_out(const char* name, const aclTensor* tensor) {
  return add(name, tensor, Role::kInOut);
}
OptionalTensor Call::optional_input(const char* name, const aclTensor* tensor) {
  return add_optional(name, tensor, Role::kInput);
}
OptionalTensor Call::optional_output(const char* name, const aclTensor* tensor) {
  return add_optional(name, tensor, Role::kOutput);
}
TensorList Call::input_list(const char* name, const aclTensorList* list) {
  return add_list(name, list, Role::kInput, true);
}
TensorList Call::output_list(const char* name, const aclTensorList* list) {
  return add_list(name, list, Role::kOutput, true);
}
TensorList Call::optional_input_list(const char* name, const aclTensorList* list) {
  return add_list(name, list, Role::kInput, false);
}
TensorList Call::optional_output_list(const char* name, const aclTensorList* list) {
  return add_list(name, list, Role::kOutput, false);
}

Tensor Call::add(const char* name, const aclTensor* tensor, Role role) {
  begin_operand(name);
  return add_tensor({name, role}, tensor);
}

OptionalTensor Call::add_optional(const char* name, const aclTensor* tensor, Role role) {
  if (tensor != nullptr) return add(name, tensor, role);
  add_absent(name, role);
  return std::nullopt;
}

TensorList Call::add_list(const char* name, const aclTensorList* list, Role role, bool required) {
  if (!required && (list == nullptr || live(list, name)->values.empty())) {
    add_absent(name, role);
    return {};
  }
  const auto& given = live(list, name)->values;
  require(!given.empty() && given.size() <= kLongestList, "{} has {} tensors; it must have 1 to {}",
          name, given.size(), kLongestList);
  begin_operand(name);
  TensorList members;
  members.reserve(given.size());
  for (size_t member = 0; member < given.size(); ++member)
    members.push_back(add_tensor({member_name(name, member), role, member}, given[member]));
  return members;
}

void Call::begin_operand(const char* name) {
  if (keeps_facts_) facts_.arguments.push_back({name, facts_.tensors.size(), 0});
}

void Call::add_absent(const char* name, Role role) {
  begin_operand(name);
  executor_.slots.push_back({name, role});
  executor_.addresses.push_back(nullptr);
}

Tensor Call::add_tensor(Slot slot, const aclTensor* tensor) {
  Tensor copy = checked_tensor(slot.name, tensor);
  if (slot.role != Role::kInput) require_writable(copy);
  copy.slot = executor_.slots.size();
  slot.present = true;
  slot.empty = copy.count() == 0;
  executor_.slots.push_back(slot);
  executor_.addresses.push_back(tensor->data);
  if (keeps_facts_) {
    facts_.tensors.push_back(copy);
    ++facts_.arguments.back().count;
  }
  if (logs_calls()) {
    executor_.description += fmt::format("{}{}={}{}{}", copy.slot > 0 ? ", " : "", slot.name,
                                         copy.dtype, copy.shape, copy.is_nz() ? " NZ" : "");
  }
  return copy;
}

void Call::read_on_host(const Tensor& input) const {
  if (is_checking())
    require_ready(input.name, footprint_of(executor_.addresses[input.slot], input), std::nullopt);
}

void Call::option(const char* name, double value) {
  if (keeps_facts_) facts_.arguments.push_back({name, 0, 0, value});
}

void Call::option(const char* name, std::string_view text) {
  if (keeps_facts_) facts_.arguments.push_back({name, 0, 0, {}, text});
}

double Call::scalar(const char* name, const aclScalar* scalar) {
  const aclScalar& given = *live(scalar, name);
  const double value = real_value_of(name, given);
  option(name, value);
  return value;
}

void Call::finish(PlanPointer plan, uint64_t* workspace_bytes, aclOpExecutor** handle) {
  unhandled_.require_none();
  if (is_ruled_) enforce_rules(chip_, op_, facts_);
  plan->require_implemented();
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
