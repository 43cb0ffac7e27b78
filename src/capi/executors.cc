// Repeating an executor, and pointing it at other data.
#include "capi/descriptors.h"
#include "capi/guard.h"
#include "capi/lifetimes.h"
#include "foothill/foothill.h"
#include "runtime/executor.h"

using namespace fh;

namespace {

template <typename T>
T* needed(T* pointer, const char* name) {
  return non_null(pointer, name, ACLNN_ERR_INNER_NULLPTR);
}

aclnnStatus set_address(const char* call, Among among, const aclOpExecutor* executor, size_t index,
                        aclTensor* tensor, void* address) {
  return guard(call, [&] {
    needed(executor, "executor");
    live(tensor, "tensor", ACLNN_ERR_INNER_NULLPTR);
    rebind(executor, among, index, address);
    tensor->data = address;
  });
}

aclnnStatus set_member_address(const char* call, Among among, const aclOpExecutor* executor,
                               size_t parameter, size_t member, const aclTensorList* list,
                               void* address) {
  return guard(call, [&] {
    needed(executor, "executor");
    live(list, "tensors", ACLNN_ERR_INNER_NULLPTR);
    require(member < list->values.size() && list->values[member] != nullptr,
            "relativeIndex is {}; it must name one of the {} members of tensors", member,
            list->values.size());
    // The list owns its members.
    auto* tensor = const_cast<aclTensor*>(live(list->values[member], "the member of tensors"));
    rebind_member(executor, among, parameter, member, address);
    tensor->data = address;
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
  return set_address(__func__, Among::kInputs, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor* executor, size_t irIndex,
                                         size_t relativeIndex, aclTensorList* tensors, void* addr) {
  return set_member_address(__func__, Among::kInputs, executor, irIndex, relativeIndex, tensors,
                            addr);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                                   void* addr) {
  return set_address(__func__, Among::kOutputs, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor* executor, size_t irIndex,
                                          size_t relativeIndex, aclTensorList* tensors,
                                          void* addr) {
  return set_member_address(__func__, Among::kOutputs, executor, irIndex, relativeIndex, tensors,
                            addr);
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return set_address(__func__, Among::kOperands, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor* executor, size_t irIndex, size_t relativeIndex,
                                    aclTensorList* tensors, void* addr) {
  return set_member_address(__func__, Among::kOperands, executor, irIndex, relativeIndex, tensors,
                            addr);
}

aclnnStatus foothillGetTensorAddrs(const aclOpExecutor* executor, void* const** addrs,
                                   size_t* count) {
  return guard(__func__, [&] {
    thread_local std::vector<void*> addresses;
    non_null(addrs, "addrs");
    non_null(count, "count");
    addresses = addresses_of(non_null(executor, "executor"));
    *addrs = addresses.data();
    *count = addresses.size();
  });
}

aclnnStatus foothillRunAt(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                          void* const* addrs, size_t count, aclrtStream stream) {
  const char* op = nullptr;  // The failures of the run itself carry the operator's name.
  const aclnnStatus status = guard(__func__, [&] {
    non_null(addrs, "addrs");
    op = operator_of(non_null(executor, "executor"));
  });
  if (status != 0) return status;
  return guard(
      op, [&] { launch(op, workspace, workspaceSize, executor, stream, std::span(addrs, count)); });
}
