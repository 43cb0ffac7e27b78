/* The conversion operators. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_OPS_MATH_H
#define FOOTHILL_ACLNNOP_ACLNN_OPS_MATH_H

#include "aclnnop/aclnn_cast.h"
#include "aclnnop/aclnn_npu_format_cast.h"

#endif
