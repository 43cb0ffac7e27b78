#include "numeric/unhandled.h"

#include <atomic>

#include "base/error.h"
#include "numeric/dtype.h"

namespace fh {
namespace {

std::atomic<uint64_t> reports;
std::atomic<aclDataType> last_reported;

}  // namespace

void report_unhandled(aclDataType type) noexcept {
  last_reported = type;
  ++reports;
}

UnhandledTypes::UnhandledTypes() : reports_before_(reports) {}

void UnhandledTypes::require_none() const {
  if (reports != reports_before_)
    fail(ACLNN_ERR_INNER, "a step of this call is not implemented for {}",
         traits_of(last_reported).name);
}

}  // namespace fh
