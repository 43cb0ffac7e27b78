#include "runtime/checks.h"

#include "base/error.h"
#include "runtime/memory.h"
#include "runtime/ordering.h"

namespace fh {
namespace {

void check_placement(const Access& access) {
  const Footprint& memory = access.memory;
  const std::optional<Allocation> block = allocation_at(memory.base());
  if (!block) {
    require(!access.on_device,
            "{} is at {:#x}, which is not device memory; it must come from aclrtMalloc, or be "
            "given to foothillRegisterMemory",
            access.name, memory.base());
    return;
  }
  require(!block->freed, "{} is at {:#x}, in a block of {} bytes that was freed; it must be live",
          access.name, memory.base(), block->size);
  require(
      !access.on_device || block->kind != MemoryKind::kHost,
      "{} is at {:#x}, which is host memory from aclrtMallocHost; it must come from aclrtMalloc",
      access.name, memory.base());
  require(memory.end() - block->start <= block->size,
          "{} ends {} bytes into its allocation; it must stay within that allocation's {} bytes",
          access.name, memory.end() - block->start, block->size);
}

}  // namespace

void check_accesses(std::span<const Access> accesses, std::optional<aclrtStream> stream) {
  for (const Access& access : accesses) {
    if (!access.memory.empty()) check_placement(access);
  }
  for (const Access& access : accesses) {
    require_ready(access.name, access.memory, stream);
    for (const Access& other : accesses) {
      require(!access.writes || &other == &access || !access.memory.overlaps(other.memory),
              "{} overlaps {}; what is written must have memory of its own", access.name,
              other.name);
    }
  }
}

void note_accesses(const char* call, std::span<const Access> accesses, aclrtStream stream) {
  for (const Access& access : accesses) {
    // Ordinary host memory can be freed and reused unseen, so it is not followed.
    if (access.writes && !access.memory.empty() && allocation_at(access.memory.base()))
      note_result(call, access.name, access.memory, stream);
  }
}

}  // namespace fh
