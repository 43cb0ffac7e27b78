// The example's row, as chips/table.h would declare it.
#pragma once

#include "chips/table.h"

namespace fh::entry {
extern const Operator aclnnScaleAndSum;
}
