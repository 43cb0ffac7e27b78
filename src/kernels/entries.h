// The functions that table.cc lists. kernels.h and matmul.h give their contracts.
#pragma once

#include "kernels/kernels.h"

namespace fh::FOOTHILL_ISA {

void convert(aclDataType from_type, const void* from, aclDataType to_type, void* to, int64_t count);
void quantize(const Quantization& how, const float* values, int64_t count, uint8_t* codes);
float swiglu(const GluRow& row, int64_t count, float* out);
void pack_nibbles(aclDataType from_type, const uint8_t* from, int64_t count, uint8_t* to);
RowExtent load_row(const RowLoad& row, int64_t count, float* out);
float affine(const Affine& how, int64_t count, void* out);
void narrowing_affine(const Affine& how, int64_t count, aclDataType out_type, Target out);
void add_rows(const WeightedRows& rows, int64_t count, float* sums);
void copy_past_cache(const uint8_t* from, int64_t bytes, uint8_t* to);
float sum_squares(const Residual& row, int64_t count, float* out);
void widen_ranges(const float* values, int64_t count, float* lowest, float* highest);
void round_to_whole(RoundMode mode, float* values, int64_t count);
void sigmoid(float* values, int64_t count);
void softmax(float* values, int64_t count, float highest);
void widen_int4(const uint8_t* pairs, int64_t count, uint8_t* out);
void rotate(const Rotation& how, const RotaryHeads& heads);
Partition partition(const float* values, int64_t count, float pivot, float* lower, float* upper);
double sum_exponentials(const float* values, int64_t count, float highest);
void drop_below(float* values, int64_t count, float least);
void mx_quantize(const MxRule& rule, aclDataType x_type, const uint8_t* x, int64_t count,
                 uint8_t* codes, uint8_t* exponents);
void dual_level_quantize(const MxRule& rule, aclDataType x_type, const uint8_t* x,
                         const uint8_t* smoothing, int64_t count, uint8_t* codes, float* level0,
                         uint8_t* exponents);
void raise_peaks(aclDataType x_type, const uint8_t* x, int64_t count, float* peaks);
void mx_exponents(const MxRule& rule, float* peaks, int64_t count, uint8_t* exponents);

bool try_mx_columns(const MxRule& rule, aclDataType x_type, const MxColumns& block);

// Quantizes up to kMostHalves values, in two levels if level0 is given. False if the general path
// must.
inline constexpr int64_t kMostHalves = 4096;
bool try_mxfp4_halves(const MxRule& rule, aclDataType x_type, const uint8_t* x,
                      const uint8_t* smoothing, int64_t count, uint8_t* codes, float* level0,
                      uint8_t* exponents);

void join_strips(const uint8_t* from, int64_t strip_pitch, int64_t rows, uint8_t* to);
void load_scales(const ScaleWindow& window, float* out);
void finish(const Epilogue& epilogue, const float* sums, int64_t rows, uint8_t* out, int64_t pitch);

extern const Kernels kKernels;

}  // namespace fh::FOOTHILL_ISA
