#include "reference/rotary.h"

#include <cmath>

namespace reference {
namespace {

double angle_at(const Data& table, const Shape& shape, int64_t row, int64_t column) {
  int64_t index = column, stride = table.size(-1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    index += row % shape[axis] % table.size(axis) * stride;
    row /= shape[axis];
    stride *= table.size(axis);
  }
  return table[index];
}

}  // namespace

std::vector<Sum> rotated(const Data& x, const Data& cos, const Data& sin, Turn turn) {
  const int64_t width = cos.size(-1), half = width / 2;
  const int64_t apart = turn == Turn::kInterleave ? 1 : turn == Turn::kQuarter ? width / 4 : half;
  std::vector<Sum> result(x.count());
  for (int64_t i = 0; i < x.count(); ++i) {
    const int64_t row = i / x.size(-1), column = i % x.size(-1);
    if (column >= width) {
      result[i].add(x[i]);
      continue;
    }
    const auto value = [&](int64_t at) {
      return x[i - column + (turn == Turn::kInterleaveHalf ? at % half * 2 + at / half : at)];
    };
    const double partner = column / apart % 2 == 0 ? -value(column + apart) : value(column - apart);
    result[i].add(value(column) * angle_at(cos, x.shape, row, column));
    result[i].add(partner * angle_at(sin, x.shape, row, column));
  }
  return result;
}

Data no_turns(Data table) {
  for (int64_t i = 0; i < table.count(); ++i)
    table.codes[i] = cast(table.type, i % table.size(-1) < table.size(-1) / 2 ? 1 : 0);
  return table;
}

std::vector<Sum> normed_heads(const Data& x, const Data& gamma, const Data& beta, double epsilon) {
  std::vector<Sum> result(x.count());
  const int64_t width = gamma.count();
  for (int64_t head = 0; head < x.count(); head += width) {
    double mean = 0;
    for (int64_t i = head; i < head + width; ++i) mean += x[i] * x[i] / static_cast<double>(width);
    for (int64_t i = head; i < head + width; ++i) {
      result[i].add(x[i] / std::sqrt(mean + epsilon) * gamma.cyclic(i));
      if (beta) result[i].add(beta.cyclic(i));
    }
  }
  return result;
}

}  // namespace reference
