// Casts go through a float, a double or a 64-bit integer, whichever keeps the rounding single.
#include <cmath>

#include "kernels/entries.h"
#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int64_t kChunk = 256;
constexpr TypeSet kWidenedTypes{kHalfTypes, kByteFloats, ACL_FLOAT8_E8M0, kFp4Types};

// Calls use(T()) for a type that C++ has. False for the others.
template <typename Use>
bool with_native(aclDataType type, const Use& use) {
  switch (type) {
    case ACL_BOOL: return use(bool{}), true;
    case ACL_INT8: return use(int8_t{}), true;
    case ACL_UINT8: return use(uint8_t{}), true;
    case ACL_INT16: return use(int16_t{}), true;
    case ACL_UINT16: return use(uint16_t{}), true;
    case ACL_INT32: return use(int32_t{}), true;
    case ACL_UINT32: return use(uint32_t{}), true;
    case ACL_INT64: return use(int64_t{}), true;
    case ACL_UINT64: return use(uint64_t{}), true;
    case ACL_FLOAT: return use(float{}), true;
    case ACL_DOUBLE: return use(double{}), true;
    default: return false;
  }
}

bool is_native(aclDataType type) {
  return with_native(type, [](auto) {});
}
bool is_integer(aclDataType type) {
  return type != ACL_FLOAT && type != ACL_DOUBLE && is_native(type);
}

template <typename To, typename From>
To cast_value(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    constexpr auto kLowest = static_cast<From>(Limits::min());
    constexpr From kBeyond = static_cast<From>((Limits::max() >> 1) + 1) * 2;
    const From low = value > kLowest ? value : std::isnan(value) ? 0 : kLowest;
    const auto truncated = static_cast<To>(low < kBeyond ? low : 0);
    return low < kBeyond ? truncated : Limits::max();
  } else {
    return static_cast<To>(value);
  }
}

// Any byte may stand for a bool in the caller's memory.
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <typename To, typename From, typename Cast>
void cast_each(const uint8_t* from, uint8_t* to, int64_t count, const Cast& cast) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<From>(load_unaligned<Stored<From>>(from + i * sizeof(From)));
    store_unaligned<Stored<To>>(to + i * sizeof(To), cast(value));
  }
}

void convert_native(aclDataType from_type, const uint8_t* from, aclDataType to_type, uint8_t* to,
                    int64_t count) {
  with_native(from_type, [&]<typename From>(From) {
    with_native(to_type, [&]<typename To>(To) {
      cast_each<To, From>(from, to, count, [](From value) { return cast_value<To>(value); });
    });
  });
}

// Rounding to odd keeps the fact that bits were lost, so a second rounding is still the right one.
template <typename From>
float round_to_odd(From value) {
  if constexpr (std::is_integral_v<From> && sizeof(From) == 8) {
    constexpr From kLost = 0x7FF;
    const bool fits = std::abs(static_cast<double>(value)) < 0x1p53;
    if (!fits && (value & kLost) != 0) value = (value & ~kLost) | (kLost + 1);
  }
  const auto exact = static_cast<double>(value);
  const auto nearest = static_cast<float>(exact);
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(exact) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | (nearest < exact || nearest > exact ? 1 : 0));
}

FOOTHILL_KERNEL void widen(aclDataType type, const uint8_t* from, uint8_t* to, int64_t count) {
  for_type<kWidenedTypes>(type, [&](auto tag) {
    for_each_vector(count, [&](int64_t i, auto lanes) {
      store_floats<ACL_FLOAT>(load_floats<tag()>(from, i, lanes), to, i, lanes);
    });
  });
}

FOOTHILL_KERNEL void narrow(const uint8_t* from, aclDataType type, uint8_t* to, int64_t count) {
  const bool halves = with_type<kHalfTypes>(type, [&](auto tag) {
    for_each_vector(count, [&](int64_t i, auto lanes) {
      store_floats<tag()>(load_floats<ACL_FLOAT>(from, i, lanes), to, i, lanes);
    });
  });
  if (halves) return;
  with_encoder(type, RoundMode::kRint, Overflow::kPlainCast, [&](const auto& encode) {
    encode_run(encode, count, to,
               [&](int64_t i, auto lanes) { return load_floats<ACL_FLOAT>(from, i, lanes); });
  });
}

FOOTHILL_KERNEL void int4_to_int8(const uint8_t* from, uint8_t* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    store_codes<8>(hn::ShiftRight<28>(hn::ShiftLeft<28>(load_codes<4>(from, i, lanes))), to, i,
                   lanes);
  });
}

FOOTHILL_KERNEL void int8_to_int4(const uint8_t* from, bool saturate, uint8_t* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Ints values = hn::ShiftRight<24>(hn::ShiftLeft<24>(load_codes<8>(from, i, lanes)));
    store_codes<4>(saturate ? hn::Clamp(values, splat(-8), splat(7)) : values, to, i, lanes);
  });
}

// Two steps, through INT8 when either side is INT4 and through FLOAT otherwise.
void convert_chunk(aclDataType from_type, const uint8_t* from, aclDataType to_type, uint8_t* to,
                   int64_t count) {
  alignas(kCacheLine) uint8_t middle[kChunk * sizeof(float)];
  if (from_type == ACL_INT4) {
    int4_to_int8(from, middle, count);
    return convert(ACL_INT8, middle, to_type, to, count);
  }
  if (to_type == ACL_INT4) {
    convert(from_type, from, ACL_INT8, middle, count);
    return int8_to_int4(middle, !is_integer(from_type), to, count);
  }
  if (bits_of(from_type) > 16) {
    if (!is_native(from_type)) return report_unhandled(from_type);
    with_native(from_type, [&]<typename From>(From) {
      cast_each<float, From>(from, middle, count, [](From value) { return round_to_odd(value); });
    });
  } else {
    convert(from_type, from, ACL_FLOAT, middle, count);
  }
  convert(ACL_FLOAT, middle, to_type, to, count);
}

}  // namespace

void convert(aclDataType from_type, const void* from, aclDataType to_type, void* to,
             int64_t count) {
  const auto* source = static_cast<const uint8_t*>(from);
  auto* target = static_cast<uint8_t*>(to);
  if (from_type == to_type) {
    std::memmove(target, source, bytes_of(to_type, count));
    if (is_nibble(to_type) && count % 2 != 0) target[count / 2] &= 15;
  } else if (is_native(from_type) && is_native(to_type)) {
    convert_native(from_type, source, to_type, target, count);
  } else if (to_type == ACL_FLOAT && from_type != ACL_INT4) {
    widen(from_type, source, target, count);
  } else if (from_type == ACL_FLOAT && to_type != ACL_INT4) {
    narrow(source, to_type, target, count);
  } else {
    for (int64_t i = 0; i < count; i += kChunk) {
      convert_chunk(from_type, source + bytes_of(from_type, i), to_type,
                    target + bytes_of(to_type, i), std::min(kChunk, count - i));
    }
  }
}

}  // namespace fh::FOOTHILL_ISA
