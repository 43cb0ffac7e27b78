// A second phase only runs the plan that it is given, so all are the same.
#include "capi/call.h"

#define OPERATOR(name, ...)                                                                      \
  extern "C" ACL_FUNC_VISIBILITY aclnnStatus name(void* workspace, uint64_t workspaceSize,       \
                                                  aclOpExecutor* executor, aclrtStream stream) { \
    return fh::second_phase(#name, workspace, workspaceSize, executor, stream);                  \
  }
#include "ops/operators.def"
#undef OPERATOR
