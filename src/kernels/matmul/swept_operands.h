// What a sweep takes, where each vector width has its own kernel for the same operands.
#pragma once

#include "kernels/matmul.h"

namespace fh::FOOTHILL_ISA {

inline bool sweeps_rows_of_int4(const Operands& o) {
  return bits_of(o.x) == 16 && o.sweep.x == o.x && o.sweep.scales == o.x && o.weight == ACL_INT4 &&
         !o.k_contiguous && !o.sweep.nz;
}

inline bool sweeps_strips_of_w8a8(const Operands& o) {
  return o.x == ACL_INT8 && o.sweep.x == o.x && o.sweep.nz;
}

inline bool sweeps_strips_of_w4a8(const Operands& o) {
  return o.sweep.x == ACL_INT8 && o.x == ACL_BF16 && o.weight == ACL_INT4 && o.sweep.nz &&
         o.sweep.scales == ACL_UINT64;
}

}  // namespace fh::FOOTHILL_ISA
