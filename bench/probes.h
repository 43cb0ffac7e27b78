// What the machine can do at best, on the threads and the instruction set that Foothill uses.
#pragma once

#include <cstddef>
#include <vector>

namespace bench {

struct Bytes {
  void* data;
  size_t size;
};

// Reads every byte of `inputs`, and meanwhile writes every byte of `outputs`.
void stream(const std::vector<Bytes>& inputs, const std::vector<Bytes>& outputs = {});

// The densest multiply-add for these operands:
//             AVX-512     AVX2
//   kNibbles  vpdpbusd    vpmaddubsw
//   kBytes    vpdpbusd    vpmaddwd, as vpmaddubsw saturates on full bytes
//   kBFloat16 vdpbf16ps   vfmadd
//   kFloats   vfmadd      vfmadd
enum class Operands { kNibbles, kBytes, kBFloat16, kFloats };

// Does this many multiply-adds in registers. False if the instruction set has no probe.
bool multiply_add(Operands operands, double count);

}  // namespace bench
