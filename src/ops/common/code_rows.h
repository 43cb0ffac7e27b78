// The last stage of a quantizing operator: a row of floats becomes a row of an output.
#pragma once

#include "ops/common/dynamic_quantization.h"
#include "ops/common/float_rows.h"
#include "ops/common/lacking.h"

namespace fh {

class CodeRows {
 public:
  CodeRows() = default;
  // An INT32 y holds eight INT4 to a word. `type` is for one that holds them in its bytes.
  CodeRows(const OptionalTensor& y, ScratchLayout& scratch, aclDataType type = ACL_DT_UNDEFINED)
      : y_(y, scratch),
        type_(type != ACL_DT_UNDEFINED         ? type
              : y_.rows().dtype() == ACL_INT32 ? ACL_INT4
                                               : y_.rows().dtype()) {}

  explicit operator bool() const { return static_cast<bool>(y_.rows()); }
  aclDataType type() const { return type_; }
  const DenseRows& codes() const { return y_; }

  void write(const Kernels& kernels, const Addresses& memory, int64_t row, uint8_t* share,
             const float* values, int64_t count, const Quantization& how) const {
    y_.write(memory, row, share,
             [&](uint8_t* codes) { quantize_row(kernels, how, values, count, codes); });
  }
  // Returns the row's scale. `keeps_copy` is for a caller that goes on to use codes().written().
  float write_for_peak(const Kernels& kernels, const Addresses& memory, int64_t row, uint8_t* share,
                       const float* values, int64_t count, float peak,
                       bool keeps_copy = false) const {
    Quantization how = quantization_for_peak(type_, RoundMode::kRint, peak);
    if (type_ == ACL_INT8 && !keeps_copy) {
      y_.stream(memory, row, share, [&](Target out) {
        how.past_cache = out.past_cache;
        quantize_row(kernels, how, values, count, out.bytes);
      });
    } else {
      write(kernels, memory, row, share, values, count, how);
    }
    return peak / largest_of(type_);
  }

 private:
  DenseRows y_;
  aclDataType type_ = ACL_DT_UNDEFINED;
};

// [rows, pairs, 2] as [rows, 2 * pairs]; the latter is returned as it is.
inline Tensor exponent_rows(const Tensor& exponents) {
  const OptionalTensor rows = with_axes_merged(exponents, 1, exponents.rank());
  if (!rows) lack("{} with strides {}", exponents.name, exponents.strides);
  return *rows;
}

class MxRows {
 public:
  MxRows(const MxRule& rule, const Tensor& y, const Tensor& exponents, ScratchLayout& scratch)
      : rule_(rule), y_(y, scratch), exponents_(exponent_rows(exponents), scratch) {}

  const DenseRows& codes() const { return y_; }

  // Calls fill(rule, count, codes, exponents).
  template <typename Fill>
  void write(const Addresses& memory, int64_t row, uint8_t* share, const Fill& fill) const {
    exponents_.write(memory, row, share, [&](uint8_t* exponents) {
      // The spare byte, unless a block overwrites it.
      exponents[exponents_.rows().length() - 1] = 0;
      y_.write(memory, row, share,
               [&](uint8_t* codes) { fill(rule_, y_.rows().length(), codes, exponents); });
    });
  }
  void write(const Kernels& kernels, const Addresses& memory, int64_t row, uint8_t* share,
             aclDataType type, const void* x) const {
    write(memory, row, share,
          [&](const MxRule& rule, int64_t count, uint8_t* codes, uint8_t* exponents) {
            kernels.mx_quantize(rule, type, static_cast<const uint8_t*>(x), count, codes,
                                exponents);
          });
  }

 private:
  MxRule rule_;
  DenseRows y_, exponents_;
};

// A table [G] as [G, width]; one that is already so is returned as it is.
inline Tensor as_table_rows(Tensor table, int64_t width) {
  if (table.rank() == 1) {
    table.shape.push_back(width);
    table.strides.push_back(0);
  }
  return table;
}

}  // namespace fh
