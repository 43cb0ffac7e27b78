// Repeating an executor, and pointing it at other data.
#include "capi/descriptors.h"
#include "capi/guard.h"
#include "capi/lifetimes.h"
#include "runtime/executor.h"

using namespace fh;

namespace {

template <typename T>
T* needed(T* pointer, const char* name) {
  return non_null(pointer, name, ACLNN_ERR_INNER_NULLPTR);
}

aclnnStatus set_address(const char* call, Role role, const aclOpExecutor* executor, size_t index,
                        aclTensor* tensor, void* address) {
  return guard(call, [&] {
    needed(executor, "executor");
    live(tensor, "tensor", ACLNN_ERR_INNER_NULLPTR);
    rebind(executor, role, index, address);
    tensor->data = address;
  });
}

// No operator here takes a list, so every parameter has exactly one member.
aclnnStatus set_member_address(const char* call, Role role, const aclOpExecutor* executor,
                               size_t parameter, size_t member, const aclTensorList* list,
                               void* address) {
  return guard(call, [&] {
    needed(executor, "executor");
    live(list, "tensors", ACLNN_ERR_INNER_NULLPTR);
    require(member == 0, "relativeIndex is {}; it must be 0, since parameter {} is a single tensor",
            member, parameter);
    require(!list->values.empty() && list->values[0] != nullptr,
            "tensors has no first member; it must hold the tensor");
    rebind(executor, role, parameter, address);
    const_cast<aclTensor*>(live(list->values[0], "tensors[0]"))->data =
        address;  // The list owns its members.
  });
}

}  // namespace

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return guard(__func__, [&] { make_repeatable(needed(executor, "executor")); });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return guard(__func__, [&] { destroy_executor(needed(executor, "executor")); });
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                                  void* addr) {
  return set_address(__func__, Role::kInput, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor* executor, size_t irIndex,
                                         size_t relativeIndex, aclTensorList* tensors, void* addr) {
  return set_member_address(__func__, Role::kInput, executor, irIndex, relativeIndex, tensors,
                            addr);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                                   void* addr) {
  return set_address(__func__, Role::kOutput, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor* executor, size_t irIndex,
                                          size_t relativeIndex, aclTensorList* tensors,
                                          void* addr) {
  return set_member_address(__func__, Role::kOutput, executor, irIndex, relativeIndex, tensors,
                            addr);
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Role::kEither, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor* executor, size_t irIndex, size_t relativeIndex,
                                    aclTensorList* tensors, void* addr) {
  return set_member_address(__func__, Role::kEither, executor, irIndex, relativeIndex, tensors,
                            addr);
}
