// Reads CPUID itself: Debian 12's libraries and clang 14's built-in know nothing of AVX-VNNI.
#include "kernels/cpu.h"

#include <algorithm>
#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace fh {
namespace {

#if defined(__x86_64__)

enum Register { kEax, kEbx, kEcx, kEdx };

// The bits of XCR0 that say that the system saves these registers.
constexpr uint32_t kYmm = 0x6, kZmm = 0xE6, kTiles = 0x60000;

struct Feature {
  std::string_view name;
  unsigned leaf, subleaf;
  Register where;
  int bit;
  uint32_t state;
};

constexpr Feature kFeatures[] = {
    {"fma", 1, 0, kEcx, 12, kYmm},
    {"f16c", 1, 0, kEcx, 29, kYmm},
    {"bmi1", 7, 0, kEbx, 3, 0},
    {"avx2", 7, 0, kEbx, 5, kYmm},
    {"bmi2", 7, 0, kEbx, 8, 0},
    {"avx512f", 7, 0, kEbx, 16, kZmm},
    {"avx512dq", 7, 0, kEbx, 17, kZmm},
    {"avx512cd", 7, 0, kEbx, 28, kZmm},
    {"avx512bw", 7, 0, kEbx, 30, kZmm},
    {"avx512vl", 7, 0, kEbx, 31, kZmm},
    {"avx512_vnni", 7, 0, kEcx, 11, kZmm},
    {"avx_vnni", 7, 1, kEax, 4, kYmm},
    {"avx512_bf16", 7, 1, kEax, 5, kZmm},
    {"amx_tile", 7, 0, kEdx, 24, kTiles},
    {"amx_int8", 7, 0, kEdx, 25, kTiles},
};

// All zeros for a leaf that the processor lacks.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]);
  return words;
}

uint32_t saved_state() {
  if ((cpuid(1, 0)[kEcx] & bit_OSXSAVE) == 0) return 0;
  uint32_t low = 0, high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// Linux lets a process use the matrix unit only once it has asked, since that makes its signal
// frames larger. It refuses if a thread has too small a stack for them.
bool may_use_tiles() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool is_present(const Feature& feature) {
  // The first subleaf says how many more there are.
  return feature.subleaf <= cpuid(feature.leaf, 0)[kEax] &&
         (cpuid(feature.leaf, feature.subleaf)[feature.where] >> feature.bit & 1) != 0 &&
         (saved_state() & feature.state) == feature.state &&
         (feature.state != kTiles || may_use_tiles());
}

#elif defined(__aarch64__)

struct Feature {
  std::string_view name;
  uint64_t capability;
};

constexpr Feature kFeatures[] = {{"asimd", HWCAP_ASIMD}, {"asimddp", HWCAP_ASIMDDP}};

bool is_present(const Feature& feature) { return (getauxval(AT_HWCAP) & feature.capability) != 0; }

#else

struct Feature {
  std::string_view name;
};

constexpr std::array<Feature, 0> kFeatures;

bool is_present(const Feature& /*feature*/) { return false; }

#endif

bool has_feature(std::string_view name) {
  // Asked once, since a hypervisor takes microseconds over each CPUID.
  static const auto present = [] {
    std::array<std::string_view, std::size(kFeatures)> names{};
    std::ranges::transform(kFeatures, names.begin(), [](const Feature& feature) {
      return is_present(feature) ? feature.name : std::string_view();
    });
    return names;
  }();
  return std::ranges::find(present, name) != present.end();
}

}  // namespace

bool cpu_has(std::string_view features) {
  while (!features.empty()) {
    const size_t length = std::min(features.find(' '), features.size());
    if (!has_feature(features.substr(0, length))) return false;
    features.remove_prefix(std::min(length + 1, features.size()));
  }
  return true;
}

unsigned cpu_model() {
#if defined(__x86_64__)
  const unsigned word = cpuid(1, 0)[kEax];
  return ((word >> 8 & 15) + (word >> 20 & 255)) << 8 | (word >> 12 & 0xF0) | (word >> 4 & 15);
#else
  return 0;
#endif
}

}  // namespace fh
