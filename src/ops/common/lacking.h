#pragma once

#include "base/error.h"
#include "runtime/plan.h"

namespace fh {

template <typename... Args>
[[noreturn]] void lack(fmt::format_string<const Args&...> what, const Args&... args) {
  fail(ACLNN_ERR_INNER_FIND_KERNEL_ERROR, "{} is not implemented in Foothill; a chip may take it",
       fmt::format(what, args...));
}

// The plan of a call that some chip takes and Foothill cannot run. It is no exception, so that a
// profile's own refusal, which holds whatever Foothill lacks, can come first.
class Lacking final : public Plan {
 public:
  explicit Lacking(std::string what) : what_(std::move(what)) {}
  const char* method() const override { return "none"; }
  void run(const Addresses& /*memory*/, uint8_t* /*workspace*/) const override {
    require_implemented();
  }
  void require_implemented() const override { lack("{}", what_); }

 private:
  std::string what_;
};

template <typename... Args>
PlanPointer lacking(fmt::format_string<const Args&...> what, const Args&... args) {
  return std::make_shared<Lacking>(fmt::format(what, args...));
}

}  // namespace fh
