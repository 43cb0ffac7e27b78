#pragma once

#include <cmath>

#include "kernels/kernels.h"

namespace fh {

// Maps a row's peak magnitude onto the type's largest value.
inline Quantization quantization_for_peak(aclDataType type, RoundMode mode, float peak) {
  const float largest = largest_of(type);
  // Without a finite, positive peak every code is 0, which is what NaN quantizes to.
  if (!(peak > 0 && peak < kInfinity)) return {.type = type, .mode = mode, .multiplier = kNan};
  // One multiplication may leave the peak an ulp short, which only a directed mode would notice.
  const bool nearest = mode == RoundMode::kRint || mode == RoundMode::kRound;
  if (nearest && std::isnormal(largest / peak))
    return {.type = type, .mode = mode, .multiplier = largest / peak, .in_range = true};
  return {.type = type, .mode = mode, .divisor = {peak}, .multiplier = largest};
}

}  // namespace fh
