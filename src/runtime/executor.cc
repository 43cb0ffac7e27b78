#include "runtime/executor.h"

#include <chrono>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "numeric/unhandled.h"
#include "runtime/capture.h"
#include "runtime/checks.h"
#include "runtime/device.h"
#include "runtime/handles.h"
#include "runtime/lock.h"
#include "runtime/messages.h"
#include "runtime/ordering.h"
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

// The caller holds the lock, so that threads can share an executor, each with its own addresses.
Executor& find_and_bind(const aclOpExecutor* handle, NewAddresses addresses) {
  Executor& executor = find(handle);
  if (!addresses) return executor;
  require(addresses->size() == executor.slots.size(), "count is {}; for {} it must be {}",
          addresses->size(), executor.op, executor.slots.size());
  executor.addresses.assign(addresses->begin(), addresses->end());
  return executor;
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
  for (size_t index = 0; index < executor.slots.size(); ++index) {
    const Slot& slot = executor.slots[index];
    if (!slot.empty && executor.addresses[index] == nullptr) {
      fail(ACLNN_ERR_PARAM_NULLPTR,
           "{} has a null data address; give one to aclCreateTensor or aclSetTensorAddr",
           slot.name);
    }
  }
}

// The position of the slot that an index names; with `whole_lists`, of a parameter's first.
size_t slot_at(const Executor& executor, Among among, size_t index, bool whole_lists) {
  size_t seen = 0;
  for (size_t position = 0; position < executor.slots.size(); ++position) {
    const Slot& slot = executor.slots[position];
    const bool counts =
        among == Among::kOperands || (slot.role == Role::kOutput) == (among == Among::kOutputs);
    if (!counts || (whole_lists && slot.member > 0) || seen++ != index) continue;
    require(slot.present,
            "index is {}, which is {}; that was null in the first phase, so it must name another "
            "tensor",
            index, slot.name);
    return position;
  }
  refuse("index is {}; for {} it must be below {}", index, executor.op, seen);
}

Footprint memory_of(const Executor& executor, std::span<const Matrix* const> matrices,
                    const Tensor& tensor) {
  const auto* data = static_cast<const uint8_t*>(executor.addresses[tensor.slot]);
  for (const Matrix* matrix : matrices) {
    if (!matrix->nz || matrix->slot != tensor.slot) continue;
    const Shape padded{product(matrix->batch_shape) * matrix->padded_rows() *
                       matrix->padded_columns()};
    return footprint_of(data, {{matrix->type, ACL_FORMAT_ND, padded, {1}, padded, matrix->offset}});
  }
  return footprint_of(data, tensor);
}

std::vector<Access> accesses_of(const aclOpExecutor* handle, const char* op, const void* workspace,
                                uint64_t workspace_bytes, NewAddresses addresses) {
  const auto lock = lock_runtime();
  const Executor& executor = find_and_bind(handle, addresses);
  check_ready(executor, op, workspace, workspace_bytes);
  const std::vector<const Matrix*> matrices = executor.plan->matrices();
  std::vector<Access> accesses;
  for (const Tensor& tensor : executor.tensors) {
    const bool writes = executor.slots[tensor.slot].role != Role::kInput;
    accesses.push_back({tensor.name, memory_of(executor, matrices, tensor), writes, true});
  }
  accesses.push_back({"workspace", {workspace, executor.plan->workspace_bytes()}, true, true});
  return accesses;
}

// Takes the executor out of the table, or of a repeatable one what a run reads, to run unlocked.
Executor claim(const char* op, const void* workspace, uint64_t workspace_bytes,
               const aclOpExecutor* handle, NewAddresses addresses) {
  const auto lock = lock_runtime();
  Executor& executor = find_and_bind(handle, addresses);
  check_ready(executor, op, workspace, workspace_bytes);
  if (executor.repeatable)
    return {executor.op, executor.plan, {}, executor.addresses, executor.description, {}};
  return std::move(executors().extract(handle).mapped());
}

// Without checked mode there are no accesses.
void execute(const Executor& executor, void* workspace, std::span<const Access> accesses,
             aclrtStream stream) {
  const char* op = executor.op;
  const bool logged = logs_calls(), checked = !accesses.empty();
  const DefaultFloatModes modes;
  if (const std::string doubts =
          checked ? executor.plan->doubts(Addresses(executor.addresses)) : "";
      !doubts.empty())
    warn(op, doubts.c_str());
  const std::chrono::steady_clock::time_point start =
      logged ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  const UnhandledTypes unhandled;
  executor.plan->run(Addresses(executor.addresses), static_cast<uint8_t*>(workspace));
  unhandled.require_none();
  if (checked) note_accesses(op, accesses, stream);
  if (!logged) return;
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  std::fprintf(stderr, "foothill: %s(%s) kernel=%s threads=%d %.3f ms\n", op,
               executor.description.c_str(), executor.plan->kernel_name().c_str(),
               executor.plan->threads(), elapsed.count());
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

void rebind(const aclOpExecutor* handle, Among among, size_t index, void* address) {
  const auto lock = lock_runtime();
  Executor& executor = find(handle);
  executor.addresses[slot_at(executor, among, index, false)] = address;
}

void rebind_member(const aclOpExecutor* handle, Among among, size_t parameter, size_t member,
                   void* address) {
  const auto lock = lock_runtime();
  Executor& executor = find(handle);
  const size_t first = slot_at(executor, among, parameter, true);
  size_t count = 1;
  while (first + count < executor.slots.size() && executor.slots[first + count].member > 0) ++count;
  require(member < count, "relativeIndex is {}; for parameter {} it must be below {}", member,
          parameter, count);
  executor.addresses[first + member] = address;
}

std::string kernel_name_of(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  return find(handle).plan->kernel_name();
}

const char* operator_of(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  return find(handle).op;
}

std::vector<void*> addresses_of(const aclOpExecutor* handle) {
  const auto lock = lock_runtime();
  const Executor& executor = find(handle);
  std::vector<void*> addresses = executor.addresses;
  for (size_t index = 0; index < addresses.size(); ++index) {
    if (executor.slots[index].empty) addresses[index] = nullptr;
  }
  return addresses;
}

size_t live_executors() {
  const auto lock = lock_runtime();
  return executors().size();
}

void launch(const char* op, void* workspace, uint64_t workspace_bytes, const aclOpExecutor* handle,
            aclrtStream stream, NewAddresses addresses) {
  non_null(handle, "executor");
  check_stream(stream, ACLNN_ERR_PARAM_INVALID);
  const bool is_deferred = defers(stream, WorkKind::kOperator);
  std::vector<Access> accesses;
  if (is_checking()) accesses = accesses_of(handle, op, workspace, workspace_bytes, addresses);
  if (!is_deferred) check_accesses(accesses, stream);
  Executor executor = claim(op, workspace, workspace_bytes, handle, addresses);
  if (!is_deferred) return execute(executor, workspace, accesses, stream);
  // Each replay copies the task.
  const auto call = std::make_shared<const std::pair<Executor, std::vector<Access>>>(
      std::move(executor), std::move(accesses));
  submit(stream, WorkKind::kOperator, {op, [call, workspace](aclrtStream on) {
                                         check_accesses(call->second, on);
                                         execute(call->first, workspace, call->second, on);
                                       }});
}

}  // namespace fh
