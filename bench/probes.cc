#include "probes.h"

#include <omp.h>

#include <cstdint>
#include <cstring>
#include <string_view>

#include "foothill/foothill.hpp"

namespace bench {
namespace {

int thread_count() {
  int threads = 1;
  foothill::check(foothillGetNumThreads(&threads));
  return threads;
}

constexpr size_t kLine = 64;

// Touching one word brings in its whole line, so the loop needs no vector instructions.
void stream_part(const Bytes& bytes, size_t part, size_t parts, bool write) {
  const size_t lines = bytes.size / kLine, begin = lines * part / parts,
               end = lines * (part + 1) / parts;
  char* data = static_cast<char*>(bytes.data);
  if (write) {
    std::memset(data + begin * kLine, 1, (end - begin) * kLine);
    return;
  }
  for (size_t line = begin; line < end; ++line) {
    __builtin_prefetch(data + line * kLine + 4096, 0, 2);
    static_cast<void>(*reinterpret_cast<volatile uint64_t*>(data + line * kLine));
  }
}

#if defined(__x86_64__)

// Twelve independent chains, written as assembly so that no compiler can thin them out.
#define TWELVE_TIMES(instructions)                                                             \
  asm volatile("vzeroall\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions                 \
               "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                           \
               : "+r"(steps)                                                                   \
               :                                                                               \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

bool multiply_add_on_one_thread(std::string_view isa, Operands operands, double count) {
  const bool wide = isa == "avx512",
             integers = operands == Operands::kNibbles || operands == Operands::kBytes;
  if (!wide && isa != "avx2") return false;
  const int per_lane = operands == Operands::kNibbles            ? 4
                       : operands == Operands::kBytes            ? (wide ? 4 : 2)
                       : operands == Operands::kBFloat16 && wide ? 2
                                                                 : 1;
  int64_t steps =
      std::max<int64_t>(1, static_cast<int64_t>(count / (12 * per_lane * (wide ? 16 : 8))));
  if (wide && integers) {
    TWELVE_TIMES("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r");
  } else if (wide && per_lane == 2) {
    TWELVE_TIMES("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\r");
  } else if (wide) {
    TWELVE_TIMES("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r");
  } else if (per_lane == 4) {
    TWELVE_TIMES("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\r, %%ymm\\r");
  } else if (integers) {
    TWELVE_TIMES("vpmaddwd %%ymm14, %%ymm15, %%ymm13\nvpaddd %%ymm13, %%ymm\\r, %%ymm\\r");
  } else {
    TWELVE_TIMES("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r");
  }
  return true;
}

#else

bool multiply_add_on_one_thread(std::string_view, Operands, double) { return false; }

#endif

}  // namespace

void stream(const std::vector<Bytes>& inputs, const std::vector<Bytes>& outputs) {
  // Slices keep the reads and the writes in flight together, as a kernel's are.
  const size_t slices = outputs.empty() ? 1 : inputs.front().size / (32 << 10) / thread_count() + 1;
#pragma omp parallel num_threads(thread_count())
  for (size_t slice = 0; slice < slices; ++slice) {
    const size_t part = omp_get_thread_num() * slices + slice,
                 parts = omp_get_num_threads() * slices;
    for (const Bytes& bytes : inputs) stream_part(bytes, part, parts, false);
    for (const Bytes& bytes : outputs) stream_part(bytes, part, parts, true);
  }
}

bool multiply_add(Operands operands, double count) {
  const char* isa = "";
  foothill::check(foothillGetIsa(&isa));
  bool probed = true;
#pragma omp parallel num_threads(thread_count()) reduction(&& : probed)
  probed = multiply_add_on_one_thread(isa, operands, count / omp_get_num_threads());
  return probed;
}

}  // namespace bench
