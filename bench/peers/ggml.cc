#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include "data.h"
#include "peer.h"

namespace bench {
namespace {

ggml_backend_buffer_type_t repacking_buffer_type(ggml_backend_t backend) {
  ggml_backend_dev_t device = ggml_backend_get_device(backend);
  void* procedure = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device),
                                                      "ggml_backend_dev_get_extra_bufts");
  for (auto* type = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(procedure)(device);
       *type != nullptr; ++type) {
    if (std::string(ggml_backend_buft_name(*type)) == "CPU_REPACK") return *type;
  }
  throw std::runtime_error("ggml was built without repacking");
}

struct State {
  static ggml_context* context() { return ggml_init({64 << 20, nullptr, true}); }

  ggml_backend_ptr backend{ggml_backend_cpu_init()};
  ggml_context_ptr weights{context()}, rest{context()};
  ggml_backend_buffer_ptr weight_memory, other_memory;
  std::vector<ggml_cgraph*> graphs;
  size_t turn = 0;
};

}  // namespace

Job ggml_matmul(const std::string& type_name, int64_t m) {
  const ggml_type type = type_name == "MXFP4" ? GGML_TYPE_MXFP4 : GGML_TYPE_Q4_0;
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const auto state = std::make_shared<State>();
  int threads = 1;
  foothill::check(foothillGetNumThreads(&threads));
  ggml_backend_cpu_set_n_threads(state->backend.get(), threads);

  std::vector<float> weight =
      heavy_tailed(ACL_FLOAT, {kPeerSide, kPeerSide}, 0.02F).download<float>();
  const std::vector<float> values = activations(ACL_FLOAT, {m, kPeerSide}).download<float>();
  std::vector<uint8_t> blocks(ggml_row_size(type, kPeerSide) * kPeerSide);
  ggml_quantize_chunk(type, weight.data(), blocks.data(), 0, kPeerSide, kPeerSide, nullptr);
  ggml_get_type_traits(type)->to_float(blocks.data(), weight.data(), kPeerSide * kPeerSide);

  ggml_tensor* x = ggml_new_tensor_2d(state->rest.get(), GGML_TYPE_F32, kPeerSide, m);
  std::vector<ggml_tensor*> products(copies_for(m, static_cast<double>(blocks.size())));
  for (ggml_tensor*& product : products) {
    product = ggml_mul_mat(state->rest.get(),
                           ggml_new_tensor_2d(state->weights.get(), type, kPeerSide, kPeerSide), x);
    state->graphs.push_back(ggml_new_graph_custom(state->rest.get(), 4, false));
    ggml_build_forward_expand(state->graphs.back(), product);
  }
  state->weight_memory.reset(ggml_backend_alloc_ctx_tensors_from_buft(
      state->weights.get(), repacking_buffer_type(state->backend.get())));
  state->other_memory.reset(
      ggml_backend_alloc_ctx_tensors(state->rest.get(), state->backend.get()));
  for (ggml_tensor* product : products) {
    if (product->src[0]->extra == nullptr) throw NoKernel("ggml has no repacked kernel");
    ggml_backend_tensor_set(product->src[0], blocks.data(), 0, blocks.size());
  }
  ggml_backend_tensor_set(x, values.data(), 0, ggml_nbytes(x));

  Job job = [state] {
    ggml_backend_graph_compute(state->backend.get(),
                               state->graphs[state->turn++ % state->graphs.size()]);
  };
  job();
  check_output(
      "ggml", m, [&](int64_t row, int64_t k) { return values[row * kPeerSide + k]; },
      [&](int64_t k, int64_t n) { return weight[n * kPeerSide + k]; },
      [&](int64_t row, int64_t n) {
        return static_cast<const float*>(products[0]->data)[row * kPeerSide + n];
      });
  return job;
}

}  // namespace bench
