#pragma once

#include "reference/data.h"

namespace reference {

// An exact result, and the sum of the magnitudes of the terms that went into it.
struct Sum {
  double value = 0, magnitude = 0;

  void add(double term);
};

struct Swiglu {
  Data x, weight_scale, activation_scale, bias, quant_scale, quant_offset, group_index;
  bool activate_left = true, dynamic = true;
  aclDataType type = ACL_INT8;
  int64_t axis = -1, mode = 0;
  double limit = 7, alpha = 1.702, glu_bias = 1;

  struct Result {
    std::vector<Sum> unrounded;  // Only the rows that the groups cover.
    std::vector<double> scales;
  };
  Shape y_shape() const;
  Result compute() const;
};

// a is [..., M, K] and b is [..., K, N], as values; their batch axes broadcast.
std::vector<Sum> matmul(const std::vector<double>& a, const Shape& a_shape,
                        const std::vector<double>& b, const Shape& b_shape);

// (weight + offset) * scale for a weight [..., K, N]. Group size 0 is all of K.
std::vector<double> dequantize_weight(const Data& weight, const Data& scale, const Data& offset,
                                      int64_t group_size);

// codes [..., K] times level 1 [..., ceil(K/64), 2], and times level 0 [..., ceil(K/512)] if given.
std::vector<double> dequantize_mx(const Data& codes, const Data& level1, const Data& level0 = {});

// The packer's code for an INT32 or FLOAT bit pattern.
uint64_t pack_code(aclDataType type, uint64_t bits);

// Where element `index` of row-major matrices [..., rows, columns] lies in NZ.
int64_t nz_position(const Shape& shape, int64_t tile_width, int64_t index);

}  // namespace reference
