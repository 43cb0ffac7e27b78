// Loads, stores and loops that every kernel shares. Kernels are compiled once for each tier that
// lists them, into the namespace that FOOTHILL_ISA names.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/isa/dots.h"
#include "kernels/kernels.h"
#include "numeric/dtype.h"

namespace fh::FOOTHILL_ISA {

using Four = std::array<Ints, 4>;

// A count of lanes that is known to be all of them.
using Whole = std::integral_constant<int64_t, kLanes>;

// Calls body(first, lanes) for each vector, so that the tail runs the same code as the rest.
template <typename Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, Whole());
  if (first < count) body(first, count - first);
}

// Calls body(index) with each of 0..kCount-1 as a constant, so that arrays stay in registers.
template <int kCount, typename Body>
HWY_INLINE void unrolled([[maybe_unused]] const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, kIndex>()), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

// Puts a kernel's whole call tree, lambdas included, into one function. Emulated vectors would make
// that function too large to compile in reasonable time.
#if HWY_TARGET == HWY_EMU128 || HWY_IS_ASAN
#define FOOTHILL_KERNEL
#else
#define FOOTHILL_KERNEL [[gnu::flatten, gnu::noinline]]
#endif

template <typename D>
HWY_INLINE hn::Vec<D> load(D tag, const void* from, Whole /*lanes*/ = {}) {
  return hn::BitCast(tag,
                     hn::LoadU(hn::Repartition<uint8_t, D>(), static_cast<const uint8_t*>(from)));
}

// The other lanes are zero.
template <typename D>
HWY_INLINE hn::Vec<D> load(D tag, const void* from, int64_t lanes) {
  uint8_t padded[sizeof(Floats)] = {};
  std::memcpy(padded, from, lanes * sizeof(hn::TFromD<D>));
  return load(tag, padded);
}

template <typename V>
HWY_INLINE void store(V v, void* to, Whole /*lanes*/ = {}) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, static_cast<uint8_t*>(to));
}

template <typename V>
HWY_INLINE void store(V v, void* to, int64_t lanes) {
  uint8_t padded[sizeof(Floats)];
  store(v, padded);
  std::memcpy(to, padded, lanes * sizeof(hn::TFromV<V>));
}

// `past_cache` is as in Target.
HWY_INLINE void put(Ints v, uint8_t* to, bool past_cache) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  if (past_cache) return hn::Stream(v, kInts, reinterpret_cast<int32_t*>(to));
#endif
  static_cast<void>(past_cache);
  store(v, to);
}

HWY_INLINE Ints splat_word(const void* from) { return splat(load_unaligned<int32_t>(from)); }

// Keeps g++ from loading a vector again for each use, or passing it through the stack.
HWY_INLINE Ints in_register(Ints v) {
#ifdef __AVX2__
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// Keeps g++ from giving each offset from a pointer a register, and then spilling them all.
HWY_INLINE const uint8_t* opaque(const uint8_t* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// (a ^ b) & mask. Left to g++, several masks would share a separate xor even with AVX-512.
HWY_INLINE Ints masked_xor(Ints a, Ints b, Ints mask) {
#ifdef __AVX512F__
  return Ints{_mm512_ternarylogic_epi32(a.raw, mask.raw, b.raw, 0x48)};
#else
  return hn::And(hn::Xor(a, b), mask);
#endif
}

// Use this, not hn::Div: in recent Highways the plain C++ makes 0 of a division by zero.
template <typename V>
HWY_INLINE V quotient_of(V dividend, V divisor) {
#if HWY_TARGET == HWY_EMU128
  for (size_t i = 0; i < hn::MaxLanes(hn::DFromV<V>()); ++i) dividend.raw[i] /= divisor.raw[i];
  return dividend;
#else
  return hn::Div(dividend, divisor);
#endif
}

// Zeroes the lanes that a tail lacks.
HWY_INLINE Ints keep(Ints v, Whole /*lanes*/) { return v; }
HWY_INLINE Ints keep(Ints v, int64_t lanes) {
  return hn::IfThenElseZero(hn::FirstN(kInts, lanes), v);
}

HWY_INLINE int32_t largest_lane(Ints v) { return hn::GetLane(hn::MaxOfLanes(kInts, v)); }

// Of signed bytes.
template <typename V>
HWY_INLINE int32_t sum_of_bytes(V v) {
  const hn::RebindToUnsigned<hn::DFromV<V>> bytes;
  const auto raised = hn::SumsOf8(hn::Xor(hn::BitCast(bytes, v), hn::Set(bytes, 128)));
  const auto sum = hn::GetLane(hn::SumOfLanes(hn::DFromV<decltype(raised)>(), raised));
  return static_cast<int32_t>(sum - 128 * hn::MaxLanes(bytes));
}

using ByteTable = std::array<uint8_t, 16>;
HWY_INLINE Bytes load_table(const ByteTable& table) { return hn::LoadDup128(kBytes, table.data()); }

// Replaces each byte, which is below 16, by its entry.
HWY_INLINE Ints look_up(Bytes table, Ints indices) {
  return as_ints(hn::TableLookupBytes(table, hn::BitCast(kBytes, indices)));
}

HWY_INLINE Ints low_nibbles(Ints v) { return hn::And(v, splat(0x0F0F0F0F)); }
HWY_INLINE Ints high_nibbles(Ints v) {
  return low_nibbles(as_ints(hn::ShiftRight<4>(hn::BitCast(hn::ScalableTag<uint16_t>(), v))));
}

// A 4-bit type's values times `factor`, plus `bias`, as bytes.
template <aclDataType kType>
constexpr ByteTable nibble_table(float factor, int bias) {
  ByteTable table{};
  for (size_t code = 0; code < table.size(); ++code) {
    table[code] = static_cast<uint8_t>(static_cast<int>(kValues<kType>[code] * factor) + bias);
  }
  return table;
}

// Codes of kBits bits, one in each lane. `first` counts codes, and is even for nibbles.
template <int kBits, typename Lanes>
HWY_INLINE Ints load_codes(const uint8_t* codes, int64_t first, Lanes lanes) {
  if constexpr (kBits == 8) {
    return hn::PromoteTo(kInts, load(kLaneBytes, codes + first, lanes));
  } else {
    uint8_t packed[kLanes] = {};
    std::memcpy(packed, codes + (first >> 1), (lanes + 1) / 2);
    const auto pairs = load(kLaneBytes, packed);
    return hn::PromoteTo(kInts,
                         hn::InterleaveLower(kLaneBytes, hn::And(pairs, hn::Set(kLaneBytes, 15)),
                                             hn::ShiftRight<4>(pairs)));
  }
}

// Keeps the low kBits bits of each lane.
template <int kBits, typename Lanes>
HWY_INLINE void store_codes(Ints v, uint8_t* codes, int64_t first, Lanes lanes) {
  if constexpr (kBits == 8) {
    store(hn::TruncateTo(kLaneBytes, hn::BitCast(kWords, v)), codes + first, lanes);
  } else {
    const auto pairs = hn::BitCast(hn::ScalableTag<uint64_t>(), hn::And(keep(v, lanes), splat(15)));
    const auto packed = hn::TruncateTo(hn::Half<std::remove_const_t<decltype(kLaneBytes)>>(),
                                       hn::Or(pairs, hn::ShiftRight<28>(pairs)));
    if constexpr (std::is_same_v<Lanes, Whole>) {
      store(packed, codes + (first >> 1));
    } else {
      store(packed, codes + (first >> 1), (lanes + 1) / 2);
    }
  }
}

// Each byte is below 16.
HWY_INLINE void store_nibbles(Bytes codes, uint8_t* to) {
  const auto pairs = hn::BitCast(hn::ScalableTag<uint16_t>(), codes);
  store(
      hn::TruncateTo(hn::Half<hn::ScalableTag<uint8_t>>(), hn::Or(pairs, hn::ShiftRight<4>(pairs))),
      to);
}

// Stores codes_at(first, lanes) for each vector of a run, four vectors at a time. The codes must
// fit a signed or an unsigned byte.
template <int kBits, bool kSigned, typename CodesAt>
HWY_INLINE void write_codes(int64_t count, uint8_t* codes, const CodesAt& codes_at,
                            bool past_cache = false) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    if (!past_cache) __builtin_prefetch(codes + i * kBits / 8 + 2048, 1);
    const auto at = [&](int v) { return codes_at(i + v * kLanes, Whole()); };
    const Bytes bytes = to_bytes<kSigned>(at(0), at(1), at(2), at(3));
    if constexpr (kBits == 8) {
      put(as_ints(bytes), codes + i, past_cache);
    } else {
      store_nibbles(kSigned ? hn::And(bytes, hn::Set(kBytes, 15)) : bytes, codes + (i >> 1));
    }
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    store_codes<kBits>(codes_at(i, lanes), codes, i, lanes);
  }
}

}  // namespace fh::FOOTHILL_ISA
