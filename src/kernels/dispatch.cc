#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace fh {

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace neon {
extern const Kernels kKernels;
}
namespace neon_dot {
extern const Kernels kKernels;
}

namespace {

bool always() { return true; }

#if defined(__x86_64__)

// These also check that the system saves the registers.
bool has_avx2() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  __builtin_cpu_init();
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16");
}

#elif defined(__aarch64__)

bool has_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

#endif

constexpr InstructionSet kSets[] = {
    {"portable", always, &portable::kKernels},
#if defined(__x86_64__)
    {"avx2", has_avx2, &avx2::kKernels},
    {"avx512", has_avx512, &avx512::kKernels},
#elif defined(__aarch64__)
    {"neon", always, &neon::kKernels},
    {"neon_dot", has_dot_product, &neon_dot::kKernels},
#endif
};

}  // namespace

std::span<const InstructionSet> instruction_sets() { return kSets; }

}  // namespace fh
