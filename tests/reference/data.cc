#include "reference/data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <string>

namespace reference {
namespace {

constexpr double kInf = INFINITY, kNan = NAN;

bool is_signed(aclDataType type) {
  return type == ACL_INT4 || type == ACL_INT8 || type == ACL_INT16 || type == ACL_INT32 ||
         type == ACL_INT64;
}

uint64_t mask_of(aclDataType type) { return ~uint64_t{0} >> (64 - bits_of(type)); }

double ieee_like(uint64_t code, int exponent_bits, int mantissa_bits, int bias, bool specials) {
  const auto fraction = static_cast<double>(code % (1U << mantissa_bits));
  const int field = static_cast<int>((code >> mantissa_bits) % (1U << exponent_bits));
  double value = field == 0 ? std::ldexp(fraction, 1 - bias - mantissa_bits)
                            : std::ldexp(1 + std::ldexp(fraction, -mantissa_bits), field - bias);
  if (specials && field == (1 << exponent_bits) - 1) value = fraction == 0 ? kInf : kNan;
  return code >> (exponent_bits + mantissa_bits) != 0 ? -value : value;
}

// Reads the seven low bits as text: a prefix, then the exponent's sign and digits, then a fraction.
double hifloat8(uint64_t code) {
  if (code == 0x80) return kNan;
  const double sign = code > 0x80 ? -1 : 1;
  if (code % 0x80 == 0x6F) return sign * kInf;
  std::string text;
  for (int bit = 6; bit >= 0; --bit) text += (code >> bit) % 2 == 1 ? '1' : '0';
  if (text.starts_with("0000"))
    return code == 0 ? 0 : sign * std::ldexp(1, static_cast<int>(code % 8) - 23);
  static const std::map<std::string, size_t> exponent_widths = {
      {"0001", 0}, {"001", 1}, {"01", 2}, {"10", 3}, {"11", 4}};
  for (const auto& [prefix, width] : exponent_widths) {
    if (!text.starts_with(prefix)) continue;
    const std::string field = text.substr(prefix.size(), width),
                      fraction = text.substr(prefix.size() + width);
    const int exponent =
        width == 0 ? 0 : std::stoi("1" + field.substr(1), nullptr, 2) * (field[0] == '1' ? -1 : 1);
    return sign * std::ldexp(std::stoi("1" + fraction, nullptr, 2),
                             exponent - static_cast<int>(fraction.size()));
  }
  return kNan;
}

struct Point {
  double value;
  uint64_t code;
};

// The finite magnitudes in order, then the one that an unbounded exponent would add.
const std::vector<Point>& grid_of(aclDataType type) {
  static std::mutex mutex;
  static std::map<aclDataType, std::vector<Point>> grids;
  const std::lock_guard lock(mutex);
  std::vector<Point>& grid = grids[type];
  if (!grid.empty()) return grid;
  for (uint64_t code = 0; code <= mask_of(type) / 2; ++code) {
    if (std::isfinite(decode(type, code))) grid.push_back({decode(type, code), code});
  }
  std::sort(grid.begin(), grid.end(),
            [](const Point& a, const Point& b) { return a.value < b.value; });
  const Point top = grid.back();
  grid.push_back(
      {type == ACL_HIFLOAT8 ? 49152 : 2 * top.value - grid[grid.size() - 2].value, top.code + 1});
  return grid;
}

uint64_t round_onto_grid(aclDataType type, long double value, Rounding rounding, bool saturate) {
  const std::vector<Point>& grid = grid_of(type);
  const bool negative = std::signbit(value);
  const long double magnitude =
      std::min<long double>(std::fabs(value), grid[grid.size() - (saturate ? 2 : 1)].value);
  auto chosen = std::partition_point(grid.begin(), grid.end(),
                                     [&](const Point& point) { return point.value < magnitude; });
  if (chosen->value != magnitude) {
    const long double middle = ((chosen - 1)->value + static_cast<long double>(chosen->value)) / 2;
    bool up = rounding == (negative ? Rounding::kFloor : Rounding::kCeil);
    if (rounding == Rounding::kRound) up = magnitude >= middle;
    if (rounding == Rounding::kRint)
      up = magnitude > middle || (magnitude == middle && chosen->code % 2 == 0);
    if (!up) --chosen;
  }
  const bool unsigned_zero = type == ACL_HIFLOAT8 && chosen->code == 0;
  return chosen->code + (negative && !unsigned_zero ? mask_of(type) / 2 + 1 : 0);
}

uint64_t saturate_integer(aclDataType type, long double whole) {
  if (std::isnan(whole)) return 0;
  const uint64_t top = is_signed(type) ? mask_of(type) / 2 : mask_of(type);
  if (whole >= static_cast<long double>(top)) return top;
  if (whole >= 0) return static_cast<uint64_t>(whole);
  if (!is_signed(type)) return 0;
  return static_cast<uint64_t>(
             static_cast<int64_t>(std::max(whole, -static_cast<long double>(top) - 1))) &
         mask_of(type);
}

}  // namespace

int bits_of(aclDataType type) {
  switch (type) {
    case ACL_INT4:
    case ACL_FLOAT4_E2M1:
    case ACL_FLOAT4_E1M2: return 4;
    case ACL_FLOAT16:
    case ACL_BF16:
    case ACL_INT16:
    case ACL_UINT16: return 16;
    case ACL_FLOAT:
    case ACL_INT32:
    case ACL_UINT32: return 32;
    case ACL_DOUBLE:
    case ACL_INT64:
    case ACL_UINT64:
    case ACL_COMPLEX64: return 64;
    default: return 8;
  }
}

bool is_integer(aclDataType type) {
  return is_signed(type) || type == ACL_UINT8 || type == ACL_UINT16 || type == ACL_UINT32 ||
         type == ACL_UINT64;
}

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

double decode(aclDataType type, uint64_t code) {
  switch (type) {
    case ACL_DOUBLE: return std::bit_cast<double>(code);
    case ACL_FLOAT: return std::bit_cast<float>(static_cast<uint32_t>(code));
    case ACL_FLOAT16: return ieee_like(code, 5, 10, 15, true);
    case ACL_BF16: return ieee_like(code, 8, 7, 127, true);
    case ACL_FLOAT8_E5M2: return ieee_like(code, 5, 2, 15, true);
    case ACL_FLOAT8_E4M3FN: return code % 0x80 == 0x7F ? kNan : ieee_like(code, 4, 3, 7, false);
    case ACL_FLOAT4_E2M1: return ieee_like(code, 2, 1, 1, false);
    case ACL_FLOAT4_E1M2: return ieee_like(code, 1, 2, 1, false);
    case ACL_FLOAT8_E8M0: return code == 255 ? kNan : std::ldexp(1, static_cast<int>(code) - 127);
    case ACL_HIFLOAT8: return hifloat8(code);
    case ACL_BOOL: return code != 0 ? 1 : 0;
    default:
      return is_signed(type) && code > mask_of(type) / 2
                 ? -static_cast<double>(mask_of(type) - code + 1)
                 : static_cast<double>(code);
  }
}

uint64_t cast(aclDataType type, long double value) {
  if (type == ACL_BOOL) return value != 0 ? 1 : 0;
  if (type == ACL_DOUBLE) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (type == ACL_FLOAT) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (is_integer(type)) return saturate_integer(type, std::trunc(value));
  if (type == ACL_FLOAT8_E8M0)
    return value > 0 && std::isfinite(value) ? std::ilogb(value) + 127 : 255;
  if (std::isnan(value)) {
    static const std::map<aclDataType, uint64_t> nans = {{ACL_FLOAT16, 0x7E00},
                                                         {ACL_BF16, 0x7FC0},
                                                         {ACL_FLOAT8_E4M3FN, 0x7F},
                                                         {ACL_FLOAT8_E5M2, 0x7E},
                                                         {ACL_HIFLOAT8, 0x80}};
    return bits_of(type) == 4 ? 0 : nans.at(type);
  }
  return round_onto_grid(type, value, type == ACL_HIFLOAT8 ? Rounding::kRound : Rounding::kRint,
                         bits_of(type) == 4);
}

uint64_t quantize(aclDataType type, double value, Rounding rounding) {
  if (is_integer(type)) return saturate_integer(type, std::nearbyint(value));
  return std::isnan(value) ? 0 : round_onto_grid(type, value, rounding, true);
}

double largest(aclDataType type) { return decode(type, quantize(type, kInf)); }

double spacing(aclDataType type, double value) {
  const int digits = type == ACL_FLOAT16 ? 10 : type == ACL_BF16 ? 7 : 23;
  return std::ldexp(1, std::max(std::ilogb(value), type == ACL_FLOAT16 ? -14 : -126) - digits);
}

Data::Data(aclDataType data_type, Shape sizes, const std::vector<double>& values)
    : Data(data_type, std::move(sizes)) {
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = cast(type, values[i % values.size()]);
}

std::vector<double> Data::values() const {
  std::vector<double> result(codes.size());
  for (int64_t i = 0; i < count(); ++i) result[i] = (*this)[i];
  return result;
}

Data Data::with_axes_swapped(int64_t first, int64_t second) const {
  const auto rank = static_cast<int64_t>(shape.size());
  first = (first + rank) % rank;
  second = (second + rank) % rank;
  Data result = *this;
  std::swap(result.shape[first], result.shape[second]);
  Shape position(rank);
  for (int64_t i = 0; i < count(); ++i) {
    for (int64_t axis = rank - 1, rest = i; axis >= 0; rest /= shape[axis--])
      position[axis] = rest % shape[axis];
    std::swap(position[first], position[second]);
    int64_t index = 0;
    for (int64_t axis = 0; axis < rank; ++axis) index = index * result.shape[axis] + position[axis];
    result.codes[index] = codes[i];
  }
  return result;
}

}  // namespace reference
