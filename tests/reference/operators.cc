#include "reference/operators.h"

#include <algorithm>
#include <cmath>

namespace reference {
namespace {

// Dequantization is specified step by step in float32, and the exponential magnifies its rounding.
double dequantize_element(const Swiglu& op, int64_t index, int64_t group) {
  if (op.x.type != ACL_INT32) return op.x[index];
  const int64_t width = op.x.size(-1), entry = group * width + index % width;
  const bool integer_bias = op.bias.type == ACL_INT32;
  auto value = static_cast<float>(
      static_cast<int32_t>(op.x.codes[index] + (integer_bias ? op.bias.codes[entry] : 0)));
  value *= static_cast<float>(op.weight_scale[entry]);
  if (op.activation_scale) value *= static_cast<float>(op.activation_scale[index / width]);
  if (op.bias && !integer_bias) value += static_cast<float>(op.bias[entry]);
  return value;
}

double activate(const Swiglu& op, int64_t index, int64_t group) {
  const auto rank = static_cast<int64_t>(op.x.shape.size());
  const int64_t axis = (op.axis + rank) % rank, half = op.x.shape[axis] / 2;
  const int64_t inner = count_of(Shape(op.x.shape.begin() + axis + 1, op.x.shape.end()));
  const auto at = [&](int64_t part) {
    const int64_t along = index / inner % half,
                  position = op.mode == 1 ? 2 * along + part : along + part * half;
    return dequantize_element(
        op, (index / inner / half * 2 * half + position) * inner + index % inner, group);
  };
  double a = at(op.activate_left ? 0 : 1), b = at(op.activate_left ? 1 : 0);
  double alpha = 1;
  if (op.mode != 0) {
    const double limit = static_cast<float>(op.limit);
    alpha = static_cast<float>(op.alpha);
    a = a > limit ? limit : a;
    b = (b > limit ? limit : b < -limit ? -limit : b) + static_cast<float>(op.glu_bias);
  }
  return a / (1 + static_cast<float>(std::exp(-alpha * a))) * b;
}

std::vector<int64_t> group_of_each_row(const Data& index, int64_t rows) {
  std::vector<int64_t> groups(index ? 0 : rows);
  for (int64_t i = 0; index && i < index.size(0); ++i) {
    const bool pairs = index.shape.size() == 2;
    groups.insert(groups.end(), index.codes[pairs ? 2 * i + 1 : i],
                  pairs ? static_cast<int64_t>(index[2 * i]) : i);
  }
  return groups;
}

}  // namespace

void Sum::add(double term) {
  value += term;
  magnitude += std::abs(term);
}

Shape Swiglu::y_shape() const {
  Shape shape = x.shape;
  shape[(axis + std::ssize(shape)) % std::ssize(shape)] /= 2;
  return shape;
}

Swiglu::Result Swiglu::compute() const {
  const int64_t width = y_shape().back(), groups = group_index ? group_index.size(0) : 1;
  Result result;
  int64_t row = 0;
  for (const int64_t group : group_of_each_row(group_index, count_of(y_shape()) / width)) {
    const auto entry = [&](const Data& table, int64_t column) {
      return table.count() == 1             ? table[0]
             : table.shape == Shape{groups} ? table[group]
                                            : table[group * width + column];
    };
    std::vector<double> v(width);
    double peak = 0;
    for (int64_t column = 0; column < width; ++column) {
      v[column] = activate(*this, row * width + column, group);
      if (dynamic && quant_scale) v[column] *= entry(quant_scale, column);
      if (!std::isnan(peak) && !(std::abs(v[column]) <= peak)) peak = std::abs(v[column]);
    }
    for (int64_t column = 0; column < width; ++column) {
      Sum q;
      q.add(dynamic ? v[column] / peak * largest(type) : v[column] / entry(quant_scale, column));
      if (!dynamic && quant_offset) q.add(entry(quant_offset, column));
      result.unrounded.push_back(q);
    }
    result.scales.push_back(peak / largest(type));
    ++row;
  }
  return result;
}

std::vector<Sum> matmul(const std::vector<double>& a, const Shape& a_shape,
                        const std::vector<double>& b, const Shape& b_shape) {
  const int64_t m = a_shape[a_shape.size() - 2], k = a_shape.back(), n = b_shape.back();
  // Each pair of matrices, built up from the innermost batch axis outward.
  std::vector<std::pair<int64_t, int64_t>> pairs = {{0, 0}};
  int64_t a_step = 1, b_step = 1;
  for (size_t back = 3; back <= std::max(a_shape.size(), b_shape.size()); ++back) {
    const int64_t a_size = back <= a_shape.size() ? a_shape[a_shape.size() - back] : 1;
    const int64_t b_size = back <= b_shape.size() ? b_shape[b_shape.size() - back] : 1;
    const auto inner = pairs;
    for (int64_t i = 1; i < std::max(a_size, b_size); ++i) {
      for (const auto& [left, right] : inner)
        pairs.emplace_back(left + i % a_size * a_step, right + i % b_size * b_step);
    }
    a_step *= a_size;
    b_step *= b_size;
  }
  std::vector<Sum> out(pairs.size() * m * n);
  Sum* row_sums = out.data();
  for (const auto& [left, right] : pairs) {
    for (int64_t row = 0; row < m; ++row, row_sums += n) {
      for (int64_t i = 0; i < k; ++i) {
        for (int64_t column = 0; column < n; ++column)
          row_sums[column].add(a[(left * m + row) * k + i] * b[(right * k + i) * n + column]);
      }
    }
  }
  return out;
}

std::vector<double> dequantize_weight(const Data& weight, const Data& scale, const Data& offset,
                                      int64_t group_size) {
  const int64_t k = weight.size(-2), n = weight.size(-1);
  std::vector<double> values = weight.values();
  const std::vector<double> scales = scale.values(),
                            offsets = offset ? offset.values() : std::vector<double>(scales.size());
  for (int64_t i = 0; i < weight.count(); ++i) {
    const int64_t entry =
        ((group_size == 0 ? 0 : i / n % k / group_size) * n + i % n) % scale.count();
    values[i] = (values[i] + offsets[entry]) * scales[entry];
  }
  return values;
}

std::vector<double> dequantize_mx(const Data& codes, const Data& level1, const Data& level0) {
  const int64_t k = codes.size(-1);
  std::vector<double> values = codes.values();
  for (int64_t i = 0; i < codes.count(); ++i) {
    values[i] *= level1[i / k * 2 * level1.size(-2) + i % k / 32];
    if (level0) values[i] *= level0[i / k * level0.size(-1) + i % k / 512];
  }
  return values;
}

uint64_t pack_code(aclDataType type, uint64_t bits) {
  if (type == ACL_INT32) return bits % 16;
  const double cut = decode(ACL_FLOAT, bits & 0xFFC00000);
  for (uint64_t code = 0; code < 16; ++code) {
    const double value = decode(ACL_FLOAT4_E2M1, code);
    if (value == cut && std::signbit(value) == std::signbit(cut)) return code;
  }
  return 0;
}

int64_t nz_position(const Shape& shape, int64_t tile_width, int64_t index) {
  const int64_t rows = shape[shape.size() - 2], columns = shape.back();
  const int64_t padded_rows = (rows + 15) / 16 * 16,
                strips = (columns + tile_width - 1) / tile_width;
  const int64_t matrix = index / (rows * columns), row = index / columns % rows,
                column = index % columns;
  return ((matrix * strips + column / tile_width) * padded_rows + row) * tile_width +
         column % tile_width;
}

}  // namespace reference
