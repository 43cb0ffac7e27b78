#include "base/error.h"

namespace fh {

void throw_error(int status, fmt::string_view message, fmt::format_args arguments) {
  throw Error(status, fmt::vformat(message, arguments));
}

}  // namespace fh
