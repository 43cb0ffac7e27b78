#include "aclnnop/aclnn_scale_and_sum.h"
