// What the C API's streams would still have in flight on a chip: see order/order.h.
#pragma once

#include <optional>

#include "acl/acl_base.h"
#include "order/order.h"
#include "tensor/tensor.h"

namespace fh {

using Progress = Order<aclrtStream>::Progress;

inline Footprint footprint_of(const void* data, const Tensor& view) {
  return Footprint(data, view.bits(), view.offset, view.shape, view.strides);
}

// Refuses if the memory holds a result that this stream, or with none the host, has not waited for.
void require_ready(const char* name, const Footprint& memory, std::optional<aclrtStream> stream);
void note_result(const char* call, const char* name, const Footprint& memory, aclrtStream stream);
void forget_results(const Footprint& memory);

// These do nothing unless checking is on.
void note_synchronized(aclrtStream stream);
void note_all_synchronized();
void note_destroyed(aclrtStream stream);
// What an event that is recorded now stands for; and a wait for that event, by a stream or the
// host.
Progress progress_of(aclrtStream stream);
void note_waited(const Progress& event, std::optional<aclrtStream> stream);

}  // namespace fh
