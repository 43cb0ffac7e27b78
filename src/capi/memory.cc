// Allocation, copies and fills.
#include "runtime/memory.h"

#include <cstring>

#include "acl/acl.h"
#include "capi/guard.h"
#include "runtime/capture.h"
#include "runtime/checks.h"
#include "runtime/device.h"
#include "runtime/settings.h"

using namespace fh;

namespace {

void allocate_device(void** address, size_t size, size_t slack, aclrtMemMallocPolicy policy) {
  given(address, "devPtr");
  current_context();
  *address = allocate(MemoryKind::kDevice, size, slack, policy);
}

// The call, and the stream that it is queued on unless it is done at once.
struct Work {
  const char* call;
  std::optional<aclrtStream> stream;

  // Both may be kept, and so own what they use.
  template <typename Describe, typename Body>
  void run(const Describe& accesses, const Body& body) const {
    const auto now = [name = call, accesses, body](std::optional<aclrtStream> on) {
      if (!is_checking()) return body();
      check_accesses(accesses(), on);
      body();
      if (on) note_accesses(name, accesses(), *on);
    };
    if (!stream) require_immediate_work_allowed();
    is_deferred() ? submit(*stream, WorkKind::kOther, {call, now}) : now(stream);
  }

  bool is_deferred() const {
    if (stream) check_stream(*stream);
    return stream && defers(*stream, WorkKind::kOther);
  }

  // The caller may reuse ordinary host memory once a copy returns, so such a copy cannot be kept.
  void prepare_for_host(const char* name, const void* memory) const {
    if (!is_deferred() || allocation_at(std::bit_cast<uintptr_t>(memory))) return;
    require(capture_info(*stream).graph == nullptr,
            "{} is {}, which is not pinned; a captured copy's host memory must come from "
            "aclrtMallocHost",
            name, memory);
    finish_backlog(stream);
  }
};

void copy_2d(const Work& work, void* dst, size_t dpitch, const void* src, size_t spitch,
             size_t width, size_t height, aclrtMemcpyKind kind) {
  require(kind >= ACL_MEMCPY_HOST_TO_HOST && kind <= ACL_MEMCPY_INTER_DEVICE_TO_DEVICE,
          "kind is {}; it must be an aclrtMemcpyKind, 0 to 7", static_cast<int>(kind));
  require(width <= dpitch && width <= spitch,
          "width is {}; it must be at most dpitch, {}, and spitch, {}", width, dpitch, spitch);
  if (width == 0 || height == 0) return check_stream(work.stream.value_or(nullptr));
  const size_t most_rows = PTRDIFF_MAX / std::max(dpitch, spitch) + 1;
  require(height <= most_rows,
          "height is {}, which overflows with these pitches; it must be at most {}", height,
          most_rows);
  auto* to = static_cast<char*>(given(dst, "dst"));
  const auto* from = static_cast<const char*>(given(src, "src"));

  // A queued copy trusts its kind; an immediate one looks at the pointers.
  const bool trusted = work.stream && kind != ACL_MEMCPY_HOST_TO_HOST && kind != ACL_MEMCPY_DEFAULT;
  const bool from_host =
      kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE;
  if (from_host || kind == ACL_MEMCPY_DEFAULT) work.prepare_for_host("src", src);
  if (kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEFAULT)
    work.prepare_for_host("dst", dst);
  const auto accesses = [=] {
    return std::array{Access{"dst",
                             {dst, width, dpitch, height},
                             true,
                             trusted && kind != ACL_MEMCPY_DEVICE_TO_HOST},
                      Access{"src", {src, width, spitch, height}, false, trusted && !from_host}};
  };
  work.run(accesses, [=] {
    for (size_t row = 0; row < height; ++row)
      std::memmove(to + row * dpitch, from + row * spitch, width);
  });
}

void copy(const Work& work, void* dst, size_t dest_max, const void* src, size_t count,
          aclrtMemcpyKind kind) {
  require(count <= dest_max, "count is {}; it must be at most destMax, {}", count, dest_max);
  copy_2d(work, dst, count, src, count, count, 1, kind);
}

void fill(const Work& work, void* address, size_t max_count, int32_t value, size_t count) {
  require(count <= max_count, "count is {}; it must be at most maxCount, {}", count, max_count);
  if (count > 0) given(address, "devPtr");
  work.run(
      [=] {
        return std::array{Access{"devPtr", {address, count}, true, false}};
      },
      [=] {
        if (count > 0) std::memset(address, value, count);
      });
}

}  // namespace

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return guard_runtime(__func__, [&] { allocate_device(devPtr, size, 32, policy); });
}

aclError aclrtMallocAlign32(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return guard_runtime(__func__, [&] { allocate_device(devPtr, size, 0, policy); });
}

aclError aclrtFree(void* devPtr) {
  return guard_runtime(__func__, [&] { release(MemoryKind::kDevice, devPtr, "devPtr"); });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return guard_runtime(__func__, [&] {
    given(hostPtr, "hostPtr");
    *hostPtr = allocate(MemoryKind::kHost, size, 0, ACL_MEM_MALLOC_HUGE_FIRST);
  });
}

aclError aclrtFreeHost(void* hostPtr) {
  return guard_runtime(__func__, [&] { release(MemoryKind::kHost, hostPtr, "hostPtr"); });
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  return guard_runtime(__func__, [&] {
    require(attr >= ACL_DDR_MEM && attr <= ACL_HBM_MEM_P2P_HUGE1G,
            "attr is {}; it must be an aclrtMemAttr, 0 to 11", static_cast<int>(attr));
    given(free, "free");
    const MemoryInfo info = memory_info();
    *given(total, "total") = info.total;
    *free = info.free;
  });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return guard_runtime(__func__, [&] { copy({}, dst, destMax, src, count, kind); });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return guard_runtime(__func__, [&] {
    if (kind == ACL_MEMCPY_HOST_TO_HOST) {
      fail(ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
           "kind is ACL_MEMCPY_HOST_TO_HOST; an asynchronous copy must involve the device. Use "
           "aclrtMemcpy");
    }
    copy({"aclrtMemcpyAsync", stream}, dst, destMax, src, count, kind);
  });
}

aclError aclrtMemcpy2d(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                       size_t height, aclrtMemcpyKind kind) {
  return guard_runtime(__func__,
                       [&] { copy_2d({}, dst, dpitch, src, spitch, width, height, kind); });
}

aclError aclrtMemcpy2dAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                            size_t height, aclrtMemcpyKind kind, aclrtStream stream) {
  return guard_runtime(__func__, [&] {
    constexpr size_t kMostRows = 5242880;
    require(height <= kMostRows, "height is {}; it must be at most {}", height, kMostRows);
    copy_2d({"aclrtMemcpy2dAsync", stream}, dst, dpitch, src, spitch, width, height, kind);
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return guard_runtime(__func__, [&] { fill({}, devPtr, maxCount, value, count); });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  return guard_runtime(__func__, [&] {
    fill({"aclrtMemsetAsync", stream}, devPtr, maxCount, value, count);
  });
}
