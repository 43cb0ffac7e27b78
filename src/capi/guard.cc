#include "capi/guard.h"

namespace fh {

int report_exception(const char* call, bool runtime) noexcept {
  const auto report = [&](int status, const char* message) {
    record_failure(call, status, message);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    const bool translate = runtime && error.status() == ACLNN_ERR_PARAM_INVALID;
    return report(translate ? ACL_ERROR_INVALID_PARAM : error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(runtime ? ACL_ERROR_BAD_ALLOC : ACLNN_ERR_INNER, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(runtime ? ACL_ERROR_INTERNAL_ERROR : ACLNN_ERR_INNER, error.what());
  }
}

}  // namespace fh
