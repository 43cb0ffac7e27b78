// The peers that have a C++ API. Making one checks its output and the code path that it takes.
#pragma once

#include <cmath>
#include <stdexcept>

#include "workloads.h"

namespace bench {

inline constexpr int64_t kPeerSide = 4096;

// The peer is not installed, or has no tuned kernel for this case on this CPU.
struct NoKernel : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Job ggml_matmul(const std::string& type, int64_t m);
Job ggml_experts(const std::string& type, int64_t tokens);
Job ik_matmul(const std::string& type, int64_t m);
Job onednn_matmul(const std::string& types, int64_t m);

// Compares some outputs with sums of x(row, k) * weight(k, column), and returns their relative
// error.
template <typename X, typename Weight, typename Out>
double check_output(const char* peer, int64_t m, const X& x, const Weight& weight, const Out& out,
                    int64_t columns = kPeerSide, int64_t depth = kPeerSide) {
  double error = 0, norm = 0;
  for (int64_t sample = 0; sample < 256; ++sample) {
    const int64_t row = sample * 7 % m, column = sample * 131 % columns;
    double exact = 0;
    for (int64_t k = 0; k < depth; ++k) exact += static_cast<double>(x(row, k)) * weight(k, column);
    error += std::pow(out(row, column) - exact, 2);
    norm += exact * exact;
  }
  // Loose enough for peers that round the activations to 8 bits.
  if (!(error < 0.05 * 0.05 * norm))
    throw std::runtime_error(std::string(peer) + " gave a wrong result");
  return std::sqrt(error / norm);
}

}  // namespace bench
