// An executor is a plan plus the addresses that it will run on.
#pragma once

#include <string>
#include <vector>

#include "aclnn/acl_meta.h"
#include "runtime/plan.h"

namespace fh {

enum class Role { kInput, kOutput, kEither };

// One tensor parameter of a call.
struct Operand {
  const char* name;
  Role role;
  bool present;
  bool empty;
};

struct Executor {
  const char* op = "";
  PlanPointer plan;
  std::vector<Operand> operands;
  std::vector<void*> addresses;  // In the same order.
  std::string description;       // Of the arguments; filled only for the log.
  std::vector<Tensor> tensors;   // The present ones; filled only in checked mode.
  bool repeatable = false;
};

aclOpExecutor* register_executor(Executor executor);
void make_repeatable(const aclOpExecutor* handle);
void destroy_executor(const aclOpExecutor* handle);
void rebind(const aclOpExecutor* handle, Role role, size_t index, void* address);
std::string kernel_name_of(const aclOpExecutor* handle);

size_t live_executors();

// The second phase. A refusal of the workspace, stream or addresses leaves the executor usable.
void launch(const char* op, void* workspace, uint64_t workspace_bytes, const aclOpExecutor* handle,
            aclrtStream stream);

}  // namespace fh
