// An executor is a plan plus the addresses that it will run on.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aclnn/acl_meta.h"
#include "runtime/plan.h"

namespace fh {

enum class Role { kInput, kOutput, kInOut };

// One tensor of a call. A parameter has one slot, or as a list one for each member.
struct Slot {
  const char* name;
  Role role;
  size_t member = 0;
  bool present = false, empty = true;
};

// Which slots an index counts. Those that are changed in place count as inputs.
enum class Among { kInputs, kOutputs, kOperands };

struct Executor {
  const char* op = "";
  PlanPointer plan;
  std::vector<Slot> slots;
  std::vector<void*> addresses;  // In the same order.
  std::string description;       // Of the arguments; filled only for the log.
  std::vector<Tensor> tensors;   // The present ones; filled only in checked mode.
  bool repeatable = false;
};

aclOpExecutor* register_executor(Executor executor);
void make_repeatable(const aclOpExecutor* handle);
void destroy_executor(const aclOpExecutor* handle);
// `index` counts a list's members singly; `parameter` counts the list once.
void rebind(const aclOpExecutor* handle, Among among, size_t index, void* address);
void rebind_member(const aclOpExecutor* handle, Among among, size_t parameter, size_t member,
                   void* address);
std::string kernel_name_of(const aclOpExecutor* handle);
const char* operator_of(const aclOpExecutor* handle);
// One for each slot; null for a tensor that is absent or empty.
std::vector<void*> addresses_of(const aclOpExecutor* handle);

size_t live_executors();

// An address for each slot, or none to keep the executor's.
using NewAddresses = std::optional<std::span<void* const>>;

// The second phase. A refusal of the workspace, stream or addresses leaves the executor usable.
void launch(const char* op, void* workspace, uint64_t workspace_bytes, const aclOpExecutor* handle,
            aclrtStream stream, NewAddresses addresses = {});

}  // namespace fh
