#include "runtime/executor.h"

#include <chrono>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "runtime/checks.h"
#include "runtime/device.h"
#include "runtime/handles.h"
#include "runtime/lock.h"
#include "runtime/messages.h"
#include "runtime/threads.h"

namespace fh {
namespace {

HandleTable<Executor>& executors() { return immortal<HandleTable<Executor>>(); }

// The caller holds the lock.
Executor& find(const aclOpExecutor* handle) {
  const auto entry = executors().find(handle);
  require(entry != executors().end(),
          "executor {} is not live: it has already run or was destroyed. Call GetWorkspaceSize "
          "again, or "
          "aclSetAclOpExecutorRepeatable before the first run",
          fmt::ptr(handle));
  return entry->second;
}

void check_ready(const Executor& executor, const char* op, const void* workspace,
                 uint64_t workspace_bytes) {
  require(std::strcmp(executor.op, op) == 0,
          "executor was made for {}; it must come from {}GetWorkspaceSize", executor.op, op);
  const uint64_t needed = executor.plan->workspace_bytes();
  if (needed > 0 && workspace == nullptr) {
    fail(ACLNN_ERR_PARAM_NULLPTR,
         "workspace is null; it must point to the {} bytes that the first phase asked for", needed);
  }
  require(workspace_bytes >= needed,
          "workspaceSize is {}; it must be at least {}, as the first phase reported",
          workspace_bytes, needed);
  for (size_t slot = 0; slot < executor.operands.size(); ++slot) {
    const Operand& operand = executor.operands[slot];
    if (operand.present && !operand.empty && executor.addresses[slot] == nullptr) {
      fail(ACLNN_ERR_PARAM_NULLPTR,
           "{} has a null data address; give one to aclCreateTensor or aclSetTensorAddr",
           operand.name);
    }
  }
}

Footprint footprint_of(const Executor& executor, const Tensor& tensor) {
  const auto* data = static_cast<const uint8_t*>(executor.addresses[tensor.slot]);
  for (const Matrix* matrix : executor.plan->matrices()) {
    if (matrix == nullptr || !matrix->nz || matrix->slot != tensor.slot) continue;
    const Shape padded{product(matrix->batch_shape) * matrix->padded_rows() *
                       matrix->padded_columns()};
    return {data, Tensor{{matrix->type, ACL_FORMAT_ND, padded, {1}, padded, matrix->offset}}};
  }
  return {data, tensor};
}

std::vector<Access> accesses_of(const aclOpExecutor* handle, const char* op, const void* workspace,
                                uint64_t workspace_bytes) {
  const auto lock = lock_runtime();
  const Executor& executor = find(handle);
  check_ready(executor, op, workspace, workspace_bytes);
  std::vector<Access> accesses;
  for (const Tensor& tensor : executor.tensors) {
    // A weight that is tiled in place is an input to aclSetTensorAddr, but it is written.
    const bool writes =
        executor.operands[tensor.slot].role == Role::kOutput || executor.operands.size() == 1;
    accesses.push_back({tensor.name, footprint_of(executor, tensor), writes, true});
  }
  accesses.push_back({"workspace", {workspace, executor.plan->workspace_bytes()}, true, true});
  return accesses;
}

// Takes the executor out of the table, or a copy of a repeatable one, so that it runs unlocked.
Executor claim(const char* op, const void* workspace, uint64_t workspace_bytes,
               const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  Executor& executor = find(handle);
  check_ready(executor, op, workspace, workspace_bytes);
  if (executor.repeatable) return executor;
  return std::move(executors().extract(handle).mapped());
}

}  // namespace

aclOpExecutor* register_executor(Executor executor) {
  void* handle = fresh_handle();
  const auto lock = lock_runtime();
  executors().emplace(handle, std::move(executor));
  return static_cast<aclOpExecutor*>(handle);
}

void make_repeatable(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  find(handle).repeatable = true;
}

void destroy_executor(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  find(handle);
  executors().erase(handle);
}

void rebind(const aclOpExecutor* handle, Role role, size_t index, void* address) {
  const auto lock = lock_runtime();
  Executor& executor = find(handle);
  size_t seen = 0;
  for (size_t slot = 0; slot < executor.operands.size(); ++slot) {
    const Operand& operand = executor.operands[slot];
    if ((role != Role::kEither && operand.role != role) || seen++ != index) continue;
    require(operand.present,
            "index is {}, which is {}; that was null in the first phase, so it must name another "
            "tensor",
            index, operand.name);
    executor.addresses[slot] = address;
    return;
  }
  refuse("index is {}; for {} it must be below {}", index, executor.op, seen);
}

std::string kernel_name_of(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  return find(handle).plan->kernel_name();
}

size_t live_executors() {
  const auto lock = lock_runtime();
  return executors().size();
}

void launch(const char* op, void* workspace, uint64_t workspace_bytes, const aclOpExecutor* handle,
            aclrtStream stream) {
  using Clock = std::chrono::steady_clock;
  non_null(handle, "executor");
  check_stream(stream, ACLNN_ERR_PARAM_INVALID);
  const bool logged = logs_calls(), checked = is_checking();
  std::vector<Access> accesses;
  if (checked)
    check_accesses(accesses = accesses_of(handle, op, workspace, workspace_bytes), stream);
  const Executor executor = claim(op, workspace, workspace_bytes, handle);
  const DefaultFloatModes modes;
  if (const std::string doubts =
          checked ? executor.plan->doubts(Addresses(executor.addresses)) : "";
      !doubts.empty())
    warn(op, doubts.c_str());
  const Clock::time_point start = logged ? Clock::now() : Clock::time_point();
  executor.plan->run(Addresses(executor.addresses), static_cast<uint8_t*>(workspace));
  if (checked) note_accesses(executor.op, accesses, stream);
  if (!logged) return;
  const std::chrono::duration<double, std::milli> elapsed = Clock::now() - start;
  std::fprintf(stderr, "foothill: %s(%s) kernel=%s threads=%d %.3f ms\n", op,
               executor.description.c_str(), executor.plan->kernel_name().c_str(),
               executor.plan->threads(), elapsed.count());
}

}  // namespace fh
