// ik_llama.cpp, a fork of ggml with the same names, so this file is a library by itself.
#include <ggml.h>

#include <cstring>

#include "data.h"
#include "iqk/iqk_quantize.h"
#include "peer.h"
#include "probes.h"

namespace bench {

// `type_name` is "Q4_0_R8", which it repacks from Q4_0, or "MXFP4".
Job ik_matmul(const std::string& type_name, int64_t m) {
  if (ggml_cpu_has_avx2() == 0 && ggml_cpu_has_neon() == 0)
    throw NoKernel("ik_llama.cpp has no vector kernel");
  const bool repacked = type_name == "Q4_0_R8";
  const ggml_type type = repacked ? GGML_TYPE_Q4_0 : GGML_TYPE_MXFP4;
  const size_t bytes = ggml_row_size(type, kPeerSide) * kPeerSide;
  const int64_t copies = copies_for(m, static_cast<double>(bytes));
  const size_t each = bytes + m * kPeerSide * sizeof(float) + (1 << 20);
  const std::shared_ptr<ggml_context> context(ggml_init({(copies + 1) * each, nullptr, false}),
                                              ggml_free);

  std::vector<float> weight =
      heavy_tailed(ACL_FLOAT, {kPeerSide, kPeerSide}, 0.02F).download<float>();
  ggml_tensor* first = ggml_new_tensor_2d(context.get(), type, kPeerSide, kPeerSide);
  ggml_quantize_chunk(type, weight.data(), first->data, 0, kPeerSide, kPeerSide, nullptr);
  ggml_internal_get_type_traits(type).to_float(first->data, weight.data(), kPeerSide * kPeerSide);
  if (repacked) iqk_repack_tensor(first);
  if (repacked && first->type != GGML_TYPE_Q4_0_R8) throw NoKernel("ik_llama.cpp did not repack");

  const std::vector<float> values = activations(ACL_FLOAT, {m, kPeerSide}).download<float>();
  ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kPeerSide, m);
  std::memcpy(x->data, values.data(), ggml_nbytes(x));

  std::vector<ggml_cgraph*> graphs;
  for (int64_t copy = 0; copy < copies; ++copy) {
    ggml_tensor* own = copy == 0 ? first : ggml_dup_tensor(context.get(), first);
    if (own != first) std::memcpy(own->data, first->data, bytes);
    graphs.push_back(ggml_new_graph_custom(context.get(), 4, false));
    ggml_build_forward_expand(graphs.back(), ggml_mul_mat(context.get(), own, x));
  }
  ggml_cplan plan = ggml_graph_plan(graphs[0], thread_count());
  Job job = [context, graphs, plan, work = std::vector<uint8_t>(plan.work_size),
             turn = size_t{0}]() mutable {
    plan.work_data = work.data();
    ggml_graph_compute(graphs[turn++ % graphs.size()], &plan);
  };
  job();
  const auto* out = static_cast<const float*>(graphs[0]->nodes[0]->data);
  check_output(
      "ik_llama.cpp", m, [&](int64_t row, int64_t k) { return values[row * kPeerSide + k]; },
      [&](int64_t k, int64_t n) { return weight[n * kPeerSide + k]; },
      [&](int64_t row, int64_t n) { return out[row * kPeerSide + n]; });
  return job;
}

}  // namespace bench
