/* Foothill has no operator of this family. The header lets programs that include it compile. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_OPS_CV_H
#define FOOTHILL_ACLNNOP_ACLNN_OPS_CV_H

#include "aclnn/aclnn_base.h"

#endif
