// Runs the core operators, and then a whole feed-forward block in three schemes, on seeded random
// weights. Fails if an error is larger than its scheme explains.
#include <cstdio>

#include "blocks.h"
#include "experts.h"

namespace demo {
namespace {

const Floats& all_tokens() {
  static const Floats tokens = gaussian(kTokens * kHidden, 1, 3);
  return tokens;
}

std::span<const float> row_of(const Floats& matrix, int64_t row, int64_t width) {
  return std::span(matrix).subspan(row * width, width);
}

double within(double limit, double error) {
  if (!(error < limit))
    throw std::runtime_error("an error of " + std::to_string(error) + " is too large");
  return 100 * error;
}

void show_core_operators(Stream& stream, const FloatBlock& block) {
  const auto print = [&](const char* name, double seconds, const std::string& kernel,
                         double percent) {
    std::printf("  %-36s %7.2f%% %9.3f  %s\n", name, percent, seconds * 1e3, kernel.c_str());
  };
  const std::span<const float> token = row_of(all_tokens(), 0, kHidden);
  const Floats exact = linear(token, block.gate_up);
  const Tensor x = to_device(stream, ACL_BF16, {1, kHidden}, Floats(token.begin(), token.end())),
               y(ACL_BF16, {1, 2 * kIntermediate});
  const auto show_layer = [&](const char* name, const Linear& layer) {
    const double seconds = seconds_for(stream, layer.bind(stream, x, y));
    const std::string kernel = stream.last_kernel();
    print(name, seconds, kernel, within(0.2, relative_error(to_host(stream, y), exact)));
  };

  std::printf("One token through a %d x %d layer\n  %-36s %8s %9s  %s\n", int{2 * kIntermediate},
              int{kHidden}, "operator", "error", "ms", "kernel");
  const Int4Linear int4(stream, block.gate_up, 2 * kIntermediate, kHidden);
  std::printf("  %-36s %8s %9.3f  %s\n", "aclnnConvertWeightToINT4Pack", "-",
              int4.pack_seconds() * 1e3, stream.last_kernel().c_str());
  show_layer("aclnnWeightQuantBatchMatmulV2", int4);
  show_layer("aclnnDualLevelQuantMatmulWeightNz",
             DualLevelLinear(stream, block.gate_up, 2 * kIntermediate, kHidden));

  const Tensor both = to_device(stream, ACL_BF16, y.shape(), exact);
  const Int8Rows gated({1, kIntermediate});
  const double seconds = seconds_for(stream, [&] {
    stream.run(FOOTHILL_OP(aclnnDequantSwigluQuantV2), both, nullptr, nullptr, nullptr, nullptr,
               nullptr, nullptr, true, "dynamic", ACL_INT8, "rint", -1, 0, 7.0, 1.702, 1.0,
               gated.codes, gated.scales);
  });
  const std::string kernel = stream.last_kernel();
  Floats values = to_host(stream, gated.codes);
  const float scale = gated.scales.download<float>()[0];
  for (float& value : values) value *= scale;
  print("aclnnDequantSwigluQuantV2", seconds, kernel,
        within(0.1, relative_error(values, swiglu(exact))));
}

void show_block(Stream& stream, const char* name, const Linear& quantized, const FloatBlock& block,
                double limit, int64_t experts = 1) {
  std::printf("  %-18s %8.1f", name, static_cast<double>(quantized.bytes()) / 1e6);
  for (const int64_t tokens : {int64_t{1}, kTokens}) {
    const Tensor x = to_device(
                     stream, ACL_BF16, {tokens, kHidden},
                     Floats(all_tokens().begin(), all_tokens().begin() + tokens * kHidden)),
                 y(ACL_BF16, x.shape());
    const double seconds = seconds_for(stream, quantized.bind(stream, x, y));
    // The float reference is slow, so it takes every 64th token.
    const Floats result = to_host(stream, y);
    Floats actual, exact;
    for (int64_t token = 0; token < tokens; token += 64) {
      std::ranges::copy(row_of(result, token, kHidden), std::back_inserter(actual));
      std::ranges::copy(block.forward(row_of(all_tokens(), token, kHidden),
                                      token / tokens_per_expert(tokens, experts), experts),
                        std::back_inserter(exact));
    }
    std::printf("  %6.1f%% %9.0f", within(limit, relative_error(actual, exact)),
                static_cast<double>(tokens) / seconds);
  }
  std::printf("\n");
  std::fflush(stdout);
}

}  // namespace
}  // namespace demo

int main() try {
  using namespace demo;
  Stream stream;
  const FloatBlock block;
  show_core_operators(stream, block);

  std::printf("\nA feed-forward block, %d wide and %d inside (%.0f MB in 16 bits)\n", int{kHidden},
              int{kIntermediate}, 6e-6 * kHidden * kIntermediate);
  std::printf("  %-18s %8s  %17s  %17s\n", "", "", "1 token", "512 tokens");
  std::printf("  %-18s %8s  %7s %9s  %7s %9s\n", "scheme", "MB", "error", "tokens/s", "error",
              "tokens/s");
  show_block(stream, "W8A8", Int8Block(stream, block, 1), block, 0.08);
  show_block(stream, "W8A8, 4 experts", Int8Block(stream, block, 4), block, 0.08, 4);
  show_block(stream, "W4A16", UnfusedBlock<Int4Linear>(stream, block), block, 0.3);
  show_block(stream, "dual-level W4A4", UnfusedBlock<DualLevelLinear>(stream, block), block, 0.4);
  const ExpertReport experts = run_expert_layer(stream, all_tokens());
  std::printf("\nA W8A8 expert layer: each of %d tokens goes to %d of %d experts\n", int{kTokens},
              int{kChosen}, int{kExperts});
  std::printf("  error %.1f%%, %.0f tokens/s; the experts got from %d to %d tokens\n",
              within(0.08, experts.error), kTokens / experts.seconds,
              static_cast<int>(experts.least_load), static_cast<int>(experts.most_load));
  std::printf("\nErrors are relative to float32, and come from quantizing.\n");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
