#include "workloads.h"

#include <bit>
#include <memory>

#include "data.h"
#include "traffic.h"

namespace bench {
namespace {

constexpr int64_t kSide = 4096;
// 16-bit inputs get twice the rows, so that like the 32-bit ones they outgrow the last cache.
constexpr int64_t kTokens = 2 * kSide;

// make_weight() gives a fresh copy of a weight and its scales, and multiply(copy) uses one.
Workload matmul(Size size, unsigned operands, const Tensors& inputs,
                const std::function<Tensors()>& make_weight,
                const std::function<void(const Tensors&)>& multiply) {
  auto copies = std::make_shared<std::vector<Tensors>>(1, make_weight());
  const double bytes = size_of(copies->front());
  while (std::ssize(*copies) < copies_for(size.m, bytes)) copies->push_back(make_weight());
  const auto next = [copies, turn = std::make_shared<size_t>()]() -> const Tensors& {
    return (*copies)[++*turn % copies->size()];
  };
  const auto limit = [=](std::string_view tier) -> Limit {
    const auto count = static_cast<double>(size.m * size.n * size.k);
    const Job read = memory_probe([=] { return Traffic{bytes_of(next())}; });
    const std::optional<Job> peak = arithmetic_probe(operands, count, tier);
    if (!peak || ranked_by_speed({read, *peak}).back() == 0) return {read, "read", bytes};
    return {*peak, "peak", 2 * count};
  };
  return {[=] { multiply(next()); }, limit, inputs};
}

}  // namespace

foothill::Stream& shared_stream() {
  static foothill::Stream stream;
  return stream;
}

Workload dual_level_matmul(Size size) {
  const int64_t groups = ceil_div(size.k, 512), pairs = ceil_div(size.k, 64);
  const Tensor x = heavy_tailed(ACL_FLOAT4_E2M1, {size.m, size.k}, 1.5),
               x_level0 = scales(ACL_FLOAT, {size.m, groups}, 1),
               x_level1 = exponents({size.m, pairs, 2});
  const Tensor codes = heavy_tailed(ACL_FLOAT4_E2M1, {size.n, size.k}, 1.5),
               level0 = scales(ACL_FLOAT, {groups, size.n}, 0.01F),
               level1 = exponents({size.n, pairs, 2});
  const Tensor out(ACL_BF16, {size.m, size.n});
  return matmul(
      size, kNibbles, {x_level0, x_level1},
      [&] {
        return Tensors{copy_of(codes, 64), copy_of(level0), copy_of(level1)};
      },
      [=](const Tensors& w) {
        shared_stream().run(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), x, w[0], x_level0, w[1],
                            x_level1, w[2], nullptr, false, true, 512, 32, out);
      });
}

Workload weight_quant_matmul(Size size, WeightForm form) {
  const auto stored = [&](int64_t rows) {
    return form.transposed ? Shape{size.n, rows} : Shape{rows, size.n};
  };
  const auto viewed = [&](const Tensor& tensor) {
    return form.transposed ? tensor.transposed() : tensor;
  };
  const Shape table_shape = stored(form.group_size == 0 ? 1 : ceil_div(size.k, form.group_size));
  const Tensor x = activations(form.x_type, {size.m, size.k}), y(form.x_type, {size.m, size.n});
  const Tensor codes = heavy_tailed(form.type, stored(size.k), form.type == ACL_INT8 ? 20 : 2);
  const Tensor scale = form.type == ACL_FLOAT4_E2M1 ? exponents(table_shape)
                                                    : scales(form.x_type, table_shape, 0.002F);
  const Tensor offset = heavy_tailed(form.x_type, table_shape, 1);
  const auto make_weight = [&] {
    return Tensors{viewed(copy_of(codes, form.tile_width)), viewed(copy_of(scale)),
                   form.offsets ? viewed(copy_of(offset)) : Tensor()};
  };
  const bool integers =
      form.type == ACL_INT8 || form.type == ACL_INT4 || form.type == ACL_FLOAT4_E2M1;
  return matmul(size,
                (form.x_type == ACL_BF16 ? kBFloat16 : kFloats) | (integers ? kShorts : kFloats),
                {x}, make_weight, [=](const Tensors& w) {
                  shared_stream().run(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2), x, w[0], w[1],
                                      w[2], nullptr, nullptr, nullptr, form.group_size, y);
                });
}

Workload int8_matmul(Size size, int64_t tile_width, bool transposed) {
  const Tensor x = heavy_tailed(ACL_INT8, {size.m, size.k}, 20),
               x_scale = scales(ACL_FLOAT, {size.m}, 0.01F),
               scale = scales(ACL_FLOAT, {size.n}, 0.001F);
  const Tensor codes = heavy_tailed(ACL_INT8,
                                    transposed ? Shape{size.n, size.k} : Shape{size.k, size.n}, 20),
               out(ACL_BF16, {size.m, size.n});
  return matmul(
      size, kBytes, {x_scale},
      [&] {
        return Tensors{copy_of(codes, tile_width), copy_of(scale)};
      },
      [=](const Tensors& w) {
        shared_stream().run(FOOTHILL_OP(aclnnQuantMatmulV4), x, w[0], w[1], nullptr, x_scale,
                            nullptr, false, transposed, out);
      });
}

Workload w4a8_matmul(Size size, int64_t group_size) {
  const Tensor x = activations(ACL_INT8, {size.m, size.k}, 2),
               x_scale = scales(ACL_FLOAT, {size.m}, 0.01F), out(ACL_BF16, {size.m, size.n});
  const Tensor codes = heavy_tailed(ACL_INT4, {size.k, size.n}, 2),
               column_sums = scales(ACL_FLOAT, {size.n}, 0.1F);
  const int64_t groups = size.k / group_size;
  const Tensor scale(ACL_INT64, {groups, size.n},
                     std::vector<int64_t>(groups * size.n, std::bit_cast<int32_t>(0.01F)));
  return matmul(
      size, kNibbles, {x_scale},
      [&] {
        return Tensors{copy_of(codes, 64), copy_of(scale)};
      },
      [=](const Tensors& w) {
        shared_stream().run(FOOTHILL_OP(aclnnQuantMatmulV5), x, w[0], x_scale, w[1], nullptr,
                            nullptr, nullptr, column_sums, nullptr, false, false, 0, out);
      });
}

Workload mx_matmul(Size size, aclDataType type, int64_t tile_width, bool transposed) {
  const int64_t pairs = ceil_div(size.k, 64);
  const Tensor x = heavy_tailed(type, {size.m, size.k}, 1.5),
               x_scale = exponents({size.m, pairs, 2}), out(ACL_BF16, {size.m, size.n});
  const Tensor codes =
      heavy_tailed(type, transposed ? Shape{size.n, size.k} : Shape{size.k, size.n}, 1.5);
  const Tensor scale = exponents(transposed ? Shape{size.n, pairs, 2} : Shape{pairs, size.n, 2});
  return matmul(
      size, type == ACL_FLOAT4_E2M1 ? kNibbles : kBFloat16, {x_scale},
      [&] {
        return Tensors{copy_of(codes, tile_width), copy_of(scale)};
      },
      [=](const Tensors& w) {
        shared_stream().run(FOOTHILL_OP(aclnnQuantMatmulV5), x, w[0], x_scale, w[1], nullptr,
                            nullptr, nullptr, nullptr, nullptr, false, transposed, 0, out);
      });
}

Workload dynamic_quant(aclDataType type, bool asymmetric) {
  const Tensor x = activations(ACL_BF16, {kTokens, kSide}), y(type, x.shape()),
               scale(ACL_FLOAT, {kTokens}), offset = asymmetric ? copy_of(scale) : Tensor();
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnDynamicQuantV2), x, nullptr, nullptr, type, y, scale,
                            offset);
      },
      {x}, {y});
}

Workload mx_quant(aclDataType type, int64_t axis) {
  const Tensor x = activations(ACL_BF16, {kTokens, kSide}), y(type, x.shape());
  const Tensor scale(ACL_FLOAT8_E8M0,
                     axis == 0 ? Shape{kTokens / 64, kSide, 2} : Shape{kTokens, kSide / 64, 2});
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnDynamicMxQuant), x, axis, "rint", type, 32, 0, y,
                            scale);
      },
      {x}, {y, scale});
}

Workload dual_level_quant(bool smoothed) {
  const Tensor x = activations(ACL_BF16, {kTokens, kSide}),
               smoothing = smoothed ? scales(ACL_BF16, {kSide}, 0.7F) : Tensor();
  const Tensor y(ACL_FLOAT4_E2M1, x.shape()), level0(ACL_FLOAT, {kTokens, kSide / 512}),
      level1(ACL_FLOAT8_E8M0, {kTokens, kSide / 64, 2});
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnDynamicDualLevelMxQuant), x, smoothing, "rint", 512,
                            32, y, level0, level1);
      },
      {x}, {y, level1});
}

Workload swiglu(int64_t rows, int64_t columns, SwigluForm form) {
  const bool integers = form.x_type == ACL_INT32;
  const Shape y_shape = form.axis == 0 ? Shape{rows / 2, columns} : Shape{rows, columns / 2},
              tables = form.groups > 0 ? Shape{form.groups, columns} : Shape{columns};
  const Tensor x = activations(form.x_type, {rows, columns}, integers ? 1000 : 1),
               y(form.y_type, y_shape), scale(ACL_FLOAT, {y_shape[0]});
  const Tensor weight_scale = integers ? scales(ACL_FLOAT, tables, 0.01F) : Tensor(),
               row_scale = integers ? scales(ACL_FLOAT, {rows}, 0.05F) : Tensor();
  const Tensor bias = form.bias ? heavy_tailed(ACL_BF16, tables, 1) : Tensor(),
               quant_scale = form.dynamic ? Tensor() : scales(ACL_FLOAT, {1}, 0.1F);
  const Tensor counts =
      form.groups > 0 ? Tensor(ACL_INT64, {form.groups}, Shape(form.groups, rows / form.groups))
                      : Tensor();
  const Job run = [=] {
    shared_stream().run(FOOTHILL_OP(aclnnDequantSwigluQuantV2), x, weight_scale, row_scale, bias,
                        quant_scale, nullptr, counts, true, form.dynamic ? "dynamic" : "static",
                        form.y_type, form.round_mode, form.axis, form.mode, 7.0, 1.702, 1.0, y,
                        scale);
  };
  return streaming(run, {x, weight_scale, bias}, {y});
}

Workload pack(aclDataType type, int64_t tile_width) {
  const Shape shape{kSide, kSide};
  const Tensor weight = heavy_tailed(type == ACL_INT4 ? ACL_INT32 : ACL_FLOAT, shape, 2),
               packed = tile_width == 0 ? Tensor(type, shape) : Tensor::nz(type, shape, tile_width);
  return streaming(
      [=] { shared_stream().run(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), weight, packed); },
      {weight}, {packed});
}

Workload format_cast(aclDataType type) {
  const Tensor plain = heavy_tailed(type, {2 * kSide, kSide}, 20),
               tiled = Tensor::nz(type, plain.shape(),
                                  32 / static_cast<int64_t>(aclDataTypeSize(type)));
  return streaming([=] { shared_stream().run(FOOTHILL_OP(aclnnNpuFormatCast), plain, tiled); },
                   {plain}, {tiled});
}

Workload cast(aclDataType from, aclDataType to) {
  const Tensor source = heavy_tailed(from, {kSide, kSide}, 2), target(to, source.shape());
  return streaming([=] { shared_stream().run(FOOTHILL_OP(aclnnCast), source, to, target); },
                   {source}, {target});
}

}  // namespace bench
