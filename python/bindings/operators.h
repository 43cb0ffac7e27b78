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

// A call after its first phase.
struct PlannedCall {
  std::unique_ptr<aclOpExecutor, Releaser<aclDestroyAclOpExecutor>> executor;  // Repeatable.
  uint64_t workspace_bytes = 0;
  std::vector<void*> addresses;  // Those that it was planned with; null where no byte is used.

  // On these in their place. It needs no GIL, and threads may share it.
  void run(void* const* others) const;
};

PlannedCall plan_call(std::string_view name, const nanobind::tuple& arguments);

// The storage shape and format that aclnnNpuFormatCast wants for the tiles of a view.
nanobind::tuple tiled_storage(nanobind::handle view, int partner_type);

}  // namespace binding
