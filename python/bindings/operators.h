// The two-phase operators by their C names, on arguments in the order of their prototypes.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string_view>
#include <vector>

#include "aclnn/aclnn_base.h"

namespace binding {

template <auto kRelease>
struct Releaser {
  void operator()(auto* resource) const { kRelease(resource); }
};

using TensorPointer = std::unique_ptr<aclTensor, Releaser<aclDestroyTensor>>;
using ListPointer = std::unique_ptr<aclTensorList, Releaser<aclDestroyTensorList>>;
using SecondPhase = aclnnStatus (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);

struct Tensors {
  std::vector<aclTensor*> slots;  // As aclSetTensorAddr counts them; null where absent.
  std::vector<TensorPointer> single;
  std::vector<ListPointer> lists;
};

// A call after its first phase.
struct PlannedCall {
  std::unique_ptr<aclOpExecutor, Releaser<aclDestroyAclOpExecutor>> executor;  // Repeatable.
  SecondPhase second = nullptr;
  uint64_t workspace_bytes = 0;
  Tensors tensors;

  // Needs no GIL.
  void run() const;
};

PlannedCall plan_call(std::string_view name, const nanobind::tuple& arguments);

// The storage shape and format that aclnnNpuFormatCast wants for the tiles of a view.
nanobind::tuple tiled_storage(nanobind::handle view, int partner_type);

}  // namespace binding
