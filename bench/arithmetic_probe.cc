#include <cstdint>
#include <string>

#include "kernels/cpu.h"
#include "probes.h"
#include "tier_list.h"

namespace bench {
namespace {

struct Instruction {
  std::string_view feature;
  unsigned operands;
  int products;  // Of one instruction.
  void (*repeat)(int64_t steps);
};

// A step is this many independent chains, in assembly so that no compiler can thin them out.
constexpr int kChains = 12;
#define EACH_CHAIN(instructions) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions "\n.endr\n"

#if defined(__x86_64__)

#define LOOP(instructions)                                                                       \
  [](int64_t steps) {                                                                            \
    asm volatile("vzeroall\n1:\n" EACH_CHAIN(instructions) "dec %0\njnz 1b\nvzeroupper"          \
                 : "+r"(steps)                                                                   \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }
#define FUSED(name, v) LOOP(name " %%" v "14, %%" v "15, %%" v "\\r")
#define THEN_ADD(name, add, v) \
  LOOP(name " %%" v "14, %%" v "15, %%" v "13\n" add " %%" v "13, %%" v "\\r, %%" v "\\r")

// The matrix unit has registers for six chains, so a step goes over them twice.
void repeat_tile_products(int64_t steps) {
  alignas(64) uint8_t shapes[64] = {1};
  for (int tile = 0; tile < 8; ++tile) shapes[16 + 2 * tile] = 64, shapes[48 + tile] = 16;
  asm volatile(
      "ldtilecfg %1\n1:\n.irp r,0,1,2,3,4,5,0,1,2,3,4,5\ntdpbssd %%tmm7, %%tmm6, %%tmm\\r\n.endr\n"
      "dec %0\njnz 1b\ntilerelease"
      : "+r"(steps)
      : "m"(shapes)
      : "cc");
}

// vpmaddubsw saturates on full bytes.
const Instruction kInstructions[] = {
    {"avx2", kNibbles, 32, THEN_ADD("vpmaddubsw", "vpaddw", "ymm")},
    {"avx2", kBytes | kShorts, 16, THEN_ADD("vpmaddwd", "vpaddd", "ymm")},
    {"fma", kFloats, 8, FUSED("vfmadd231ps", "ymm")},
    {"avx_vnni", kNibbles | kBytes, 32, FUSED("%{vex%} vpdpbusd", "ymm")},
    {"avx_vnni", kShorts, 16, FUSED("%{vex%} vpdpwssd", "ymm")},
    {"avx512bw", kNibbles, 64, THEN_ADD("vpmaddubsw", "vpaddw", "zmm")},
    {"avx512bw", kBytes | kShorts, 32, THEN_ADD("vpmaddwd", "vpaddd", "zmm")},
    {"avx512f", kFloats, 16, FUSED("vfmadd231ps", "zmm")},
    {"avx512_vnni", kNibbles | kBytes, 64, FUSED("vpdpbusd", "zmm")},
    {"avx512_vnni", kShorts, 32, FUSED("vpdpwssd", "zmm")},
    {"avx512_bf16", kBFloat16, 32, FUSED("vdpbf16ps", "zmm")},
    {"amx_int8", kNibbles | kBytes, 16 * 16 * 64, repeat_tile_products},
};

#elif defined(__aarch64__)

#define LOOP(instructions)                                                                        \
  [](int64_t steps) {                                                                             \
    asm volatile(                                                                                 \
        ".arch armv8.2-a+dotprod\nmovi v14.16b, 0\n" EACH_CHAIN(                                  \
            "movi v\\r\\().16b, 0") "1:\n" EACH_CHAIN(instructions) "subs %0, %0, 1\nb.ne 1b"     \
        : "+r"(steps)                                                                             \
        :                                                                                         \
        : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v14"); \
  }

const Instruction kInstructions[] = {
    {"asimd", kNibbles | kBytes, 8, LOOP("smlal v\\r\\().8h, v14.8b, v14.8b")},
    {"asimd", kFloats, 4, LOOP("fmla v\\r\\().4s, v14.4s, v14.4s")},
    {"asimddp", kNibbles | kBytes, 16, LOOP("sdot v\\r\\().4s, v14.16b, v14.16b")},
};

#else

const std::vector<Instruction> kInstructions;

#endif

bool tier_has(std::string_view tier, std::string_view feature) {
#define FEATURES_OF(name, features, ...) {#name, " " features " "},
  const std::pair<std::string_view, std::string_view> tiers[] = {FOOTHILL_TIERS(FEATURES_OF)};
  return std::ranges::any_of(tiers, [&](const auto& each) {
    return each.first == tier &&
           each.second.find(" " + std::string(feature) + " ") != std::string_view::npos;
  });
}

// Threads take parts as they finish, as a kernel's do, so that a slow core delays nobody.
void multiply_add(const Instruction& instruction, double count) {
  const int threads = thread_count(), parts = 8 * threads;
  const auto steps = static_cast<int64_t>(count / (parts * kChains * instruction.products)) + 1;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (int part = 0; part < parts; ++part) instruction.repeat(steps);
}

}  // namespace

std::optional<Job> arithmetic_probe(unsigned operands, double count, std::string_view tier) {
  std::vector<const Instruction*> usable;
  std::vector<Job> trials;
  for (const Instruction& instruction : kInstructions) {
    if ((instruction.operands & (operands | kFloats)) == 0 || !fh::cpu_has(instruction.feature) ||
        !(tier.empty() || tier_has(tier, instruction.feature)))
      continue;
    usable.push_back(&instruction);
    trials.emplace_back([&instruction] { multiply_add(instruction, 1e8); });
  }
  if (usable.empty()) return {};
  return [best = usable[ranked_by_speed(trials).front()], count] { multiply_add(*best, count); };
}

}  // namespace bench
