#include "kernels/hosts.h"

namespace fh {
namespace {

constexpr Host kHosts[] = {
    // Among them Zen 4, and all Arm processors.
    {.name = "generic"},
    // Zen 1 to 3. Zen 2 reads four streams half as fast again as one.
    {.name = "zen2",
     .fetching = Fetching::kInStreams,
     .long_reads = true,
     .models = {{0x17'00, 0x19'0F}, {0x19'20, 0x19'5F}}},
    {.name = "zen5", .large_first_level = true, .models = {{0x1A'00, 0x1A'FF}}},
    // Haswell to Cooper Lake and Comet Lake.
    {.name = "skylake",
     .long_reads = true,
     .models = {{0x6'3C, 0x6'66}, {0x6'8E, 0x6'8E}, {0x6'9E, 0x6'9E}, {0x6'A5, 0x6'A6}}},
    // With Tiger Lake and Rocket Lake. One stream gets 65% to 80% of the speed of eight.
    {.name = "ice_lake",
     .fetching = Fetching::kAcrossPages,
     .long_reads = true,
     .large_first_level = true,
     .models = {{0x6'6A, 0x6'6C}, {0x6'7D, 0x6'7E}, {0x6'8C, 0x6'8D}, {0x6'A7, 0x6'A7}}},
    // And Intel's later servers. A BFLOAT16 dot product takes as long as four 16-bit integer ones.
    {.name = "sapphire_rapids",
     .fetching = Fetching::kAcrossPages,
     .long_reads = true,
     .large_first_level = true,
     .slow_tier = "avx512_bf16",
     .models = {{0x6'8F, 0x6'8F}, {0x6'AD, 0x6'AE}, {0x6'CF, 0x6'CF}, {0x13'00, 0x13'FF}}},
    // And Intel's later laptops and desktops.
    {.name = "alder_lake",
     .large_first_level = true,
     .models = {{0x6'97, 0x6'9A}, {0x6'AA, 0x6'AC}, {0x6'B5, 0x6'B5}, {0x6'B7, 0x6'CC}}},
};

}  // namespace

std::span<const Host> hosts() { return kHosts; }

const Host& host_of(unsigned model) {
  for (const Host& host : kHosts) {
    for (const auto& [first, last] : host.models) {
      if (model >= first && model <= last) return host;
    }
  }
  return kHosts[0];
}

}  // namespace fh
