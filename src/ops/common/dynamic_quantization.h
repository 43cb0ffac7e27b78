#pragma once

#include <cmath>
#include <optional>

#include "kernels/kernels.h"
#include "runtime/threads.h"

namespace fh {

// Maps a row's peak magnitude onto the type's largest value.
inline Quantization quantization_for_peak(aclDataType type, RoundMode mode, float peak) {
  const float largest = largest_of(type);
  // Without a finite, positive peak every code is 0, which is what NaN quantizes to.
  if (!(peak > 0 && peak < kInfinity)) return {.type = type, .mode = mode, .multiplier = kNan};
  // One multiplication may leave the peak an ulp short, which only a directed mode would notice.
  if (is_nearest(mode) && std::isnormal(largest / peak))
    return {.type = type, .mode = mode, .multiplier = largest / peak, .in_range = true};
  return {.type = type, .mode = mode, .divisor = {peak}, .multiplier = largest};
}

// Flushes subnormals where that changes no code. Not inlined, so that no arithmetic of the caller's
// moves under the flush.
[[gnu::noinline]] inline void quantize_row(const Kernels& kernels, const Quantization& how,
                                           const float* values, int64_t count, uint8_t* codes) {
  std::optional<FlushSubnormals> flush;
  if (how.in_range) flush.emplace(true);
  kernels.quantize(how, values, count, codes);
}

}  // namespace fh
