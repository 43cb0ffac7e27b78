#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include "data.h"
#include "expert_layer.h"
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

  State() {
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    int threads = 1;
    foothill::check(foothillGetNumThreads(&threads));
    ggml_backend_cpu_set_n_threads(backend.get(), threads);
  }

  void add_graph(ggml_tensor* result) {
    graphs.push_back(ggml_new_graph_custom(rest.get(), 32, false));
    ggml_build_forward_expand(graphs.back(), result);
  }

  void allocate() {
    weight_memory.reset(ggml_backend_alloc_ctx_tensors_from_buft(
        weights.get(), repacking_buffer_type(backend.get())));
    other_memory.reset(ggml_backend_alloc_ctx_tensors(rest.get(), backend.get()));
  }

  void run() { ggml_backend_graph_compute(backend.get(), graphs[turn++ % graphs.size()]); }

  ggml_backend_ptr backend{ggml_backend_cpu_init()};
  ggml_context_ptr weights{context()}, rest{context()};
  ggml_backend_buffer_ptr weight_memory, other_memory;
  std::vector<ggml_cgraph*> graphs;
  size_t turn = 0;
};

ggml_type type_named(const std::string& name) {
  return name == "MXFP4" ? GGML_TYPE_MXFP4 : GGML_TYPE_Q4_0;
}

// A matrix [n, k] as ggml's blocks, and the values that they stand for.
struct Weight {
  Weight(ggml_type type, int64_t n, int64_t k)
      : values(heavy_tailed(ACL_FLOAT, {n, k}, 0.02F).download<float>()),
        blocks(ggml_row_size(type, k) * n) {
    ggml_quantize_chunk(type, values.data(), blocks.data(), 0, n, k, nullptr);
    ggml_get_type_traits(type)->to_float(blocks.data(), values.data(), n * k);
  }

  // Each matrix of the tensor gets a copy.
  void fill(ggml_tensor* tensor) const {
    if (tensor->extra == nullptr) throw NoKernel("ggml has no repacked kernel");
    std::vector<uint8_t> all;
    while (all.size() < ggml_nbytes(tensor)) all.insert(all.end(), blocks.begin(), blocks.end());
    ggml_backend_tensor_set(tensor, all.data(), 0, all.size());
  }

  std::vector<float> values;
  std::vector<uint8_t> blocks;
};

const float* floats_of(const ggml_tensor* tensor) {
  return static_cast<const float*>(tensor->data);
}

}  // namespace

Job ggml_matmul(const std::string& type_name, int64_t m) {
  const ggml_type type = type_named(type_name);
  const auto state = std::make_shared<State>();
  const Weight weight(type, kPeerSide, kPeerSide);
  const std::vector<float> values = activations(ACL_FLOAT, {m, kPeerSide}).download<float>();

  ggml_tensor* x = ggml_new_tensor_2d(state->rest.get(), GGML_TYPE_F32, kPeerSide, m);
  std::vector<ggml_tensor*> products(copies_for(m, static_cast<double>(weight.blocks.size())));
  for (ggml_tensor*& product : products) {
    product = ggml_mul_mat(state->rest.get(),
                           ggml_new_tensor_2d(state->weights.get(), type, kPeerSide, kPeerSide), x);
    state->add_graph(product);
  }
  state->allocate();
  for (ggml_tensor* product : products) weight.fill(product->src[0]);
  ggml_backend_tensor_set(x, values.data(), 0, ggml_nbytes(x));

  state->run();
  check_output(
      "ggml", m, [&](int64_t row, int64_t k) { return values[row * kPeerSide + k]; },
      [&](int64_t k, int64_t n) { return weight.values[n * kPeerSide + k]; },
      [&](int64_t row, int64_t n) { return floats_of(products[0])[row * kPeerSide + n]; });
  return [state] { state->run(); };
}

// It is handed the chosen experts and does not add their results up, which Foothill's case does.
Job ggml_experts(const std::string& type_name, int64_t tokens) {
  const ggml_type type = type_named(type_name);
  const auto state = std::make_shared<State>();
  ggml_context* context = state->rest.get();
  const std::vector<std::vector<float>> turns = router_logits(tokens);
  const std::vector<float> values = activations(ACL_FLOAT, {tokens, kHidden}).download<float>();

  ggml_tensor* x = ggml_new_tensor_3d(context, GGML_TYPE_F32, kHidden, 1, tokens);
  ggml_tensor* ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, kChosen, tokens);
  const auto project = [&](ggml_tensor* rows, int64_t n) {
    return ggml_mul_mat_id(context,
                           ggml_new_tensor_3d(state->weights.get(), type, rows->ne[0], n, kExperts),
                           rows, ids);
  };
  ggml_tensor *both = project(x, 2 * kInside), *gated = ggml_swiglu(context, both),
              *results = project(gated, kHidden);
  state->add_graph(results);
  state->allocate();
  const Weight gate_up(type, 2 * kInside, kHidden), down(type, kHidden, kInside);
  gate_up.fill(both->src[0]);
  down.fill(results->src[0]);
  ggml_backend_tensor_set(x, values.data(), 0, ggml_nbytes(x));

  std::vector<std::vector<int32_t>> chosen(turns.size());
  std::ranges::transform(turns, chosen.begin(), chosen_experts);
  Job job = [state, ids, chosen] {
    ggml_backend_tensor_set(ids, chosen[state->turn % chosen.size()].data(), 0, ggml_nbytes(ids));
    state->run();
  };
  job();
  check_output(
      "ggml", tokens * kChosen,
      [&](int64_t row, int64_t k) { return values[row / kChosen * kHidden + k]; },
      [&](int64_t k, int64_t n) { return gate_up.values[n * kHidden + k]; },
      [&](int64_t row, int64_t n) { return floats_of(both)[row * 2 * kInside + n]; }, 2 * kInside,
      kHidden);
  check_output(
      "ggml", tokens * kChosen,
      [&](int64_t row, int64_t k) { return floats_of(gated)[row * kInside + k]; },
      [&](int64_t k, int64_t n) { return down.values[n * kInside + k]; },
      [&](int64_t row, int64_t n) { return floats_of(results)[row * kHidden + n]; }, kHidden,
      kInside);
  return job;
}

}  // namespace bench
