#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>

#include "data.h"
#include "peer.h"

namespace bench {
namespace {

using dnnl::memory;
using foothill::Tensor;
using Type = memory::data_type;
using Tag = memory::format_tag;

std::vector<float> floats_of(const Tensor& tensor) {
  const Tensor wide(ACL_FLOAT, tensor.shape());
  shared_stream().run(FOOTHILL_OP(aclnnCast), tensor, ACL_FLOAT, wide);
  return wide.download<float>();
}

}  // namespace

// `types` is "s8 x s8", per channel, or "u8 x s4" or "bf16 x s4" with a group size, as in "g32".
Job onednn_matmul(const std::string& types, int64_t m) {
  const bool bytes = types == "s8 x s8", bfloat16 = types.starts_with("bf16");
  const int64_t group = bytes ? kPeerSide : std::stoi(types.substr(types.find('g') + 1));
  const Tensor x = bfloat16 ? activations(ACL_BF16, {m, kPeerSide})
                            : heavy_tailed(bytes ? ACL_INT8 : ACL_UINT8, {m, kPeerSide}, 12);
  const Tensor codes =
      heavy_tailed(bytes ? ACL_INT8 : ACL_INT4, {kPeerSide, kPeerSide}, bytes ? 12 : 2);
  const Tensor scale = scales(ACL_FLOAT, {kPeerSide / group, kPeerSide}, 0.002F),
               out(ACL_FLOAT, {m, kPeerSide});

  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const Type weight_type = bytes ? Type::s8 : Type::s4;
  const memory source({{m, kPeerSide},
                       bfloat16 ? Type::bf16
                       : bytes  ? Type::s8
                                : Type::u8,
                       Tag::ab},
                      engine, x.data());
  const memory target({{m, kPeerSide}, Type::f32, Tag::ab}, engine, out.data());
  const memory scale_memory({scale.shape(), Type::f32, Tag::ab}, engine, scale.data());
  memory plain({{kPeerSide, kPeerSide}, weight_type, Tag::ba}, engine, codes.data());
  dnnl::primitive_attr attributes;
  bytes ? attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 2)
        : attributes.set_scales(DNNL_ARG_WEIGHTS, 3, {group, 1}, Type::f32);
  if (bfloat16) attributes.set_fpmath_mode(dnnl::fpmath_mode::bf16, true);
  const dnnl::matmul::primitive_desc plan(
      engine, source.get_desc(), {{kPeerSide, kPeerSide}, weight_type, bytes ? Tag::any : Tag::ba},
      target.get_desc(), attributes, true);
  if (!plan || std::string(plan.impl_info_str()).find("ref") != std::string::npos)
    throw NoKernel("oneDNN has no optimized kernel");

  std::vector<memory> copies(copies_for(m, static_cast<double>(codes.bytes())));
  for (memory& copy : copies) {
    copy = memory(plan.weights_desc(), engine);
    if (bytes) {
      dnnl::reorder(plain, copy).execute(stream, plain, copy);
    } else {
      std::memcpy(copy.get_data_handle(), codes.data(), codes.bytes());
    }
  }
  Job job = [=, matmul = dnnl::matmul(plan), owned = std::vector{x, scale, out},
             turn = size_t{0}]() mutable {
    matmul.execute(stream, {{DNNL_ARG_SRC, source},
                            {DNNL_ARG_WEIGHTS, copies[turn++ % copies.size()]},
                            {DNNL_ARG_DST, target},
                            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scale_memory}});
    stream.wait();
  };
  job();
  const std::vector<float> values = floats_of(x), weight = floats_of(codes),
                           factors = floats_of(scale), result = floats_of(out);
  const double error = check_output(
      "oneDNN", m, [&](int64_t row, int64_t k) { return values[row * kPeerSide + k]; },
      [&](int64_t k, int64_t n) {
        return weight[n * kPeerSide + k] * factors[k / group * kPeerSide + n];
      },
      [&](int64_t row, int64_t n) { return result[row * kPeerSide + n]; });
  // Without VNNI it halves the weights, so that 16-bit sums do not saturate.
  if (bytes && error > 1e-5) throw NoKernel("its sums are not exact");
  return job;
}

}  // namespace bench
