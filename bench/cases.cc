#include "cases.h"

namespace bench {
namespace {

std::string at(const std::string& name, int64_t m) { return name + " M=" + std::to_string(m); }

void add_matmuls(std::vector<Case>& cases) {
  const auto add = [&](const std::string& name, int64_t m, WeightForm form,
                       const std::string& sibling = "") {
    cases.push_back({at(name, m), [=] { return weight_quant_matmul({m}, form); }, sibling});
  };
  for (const int64_t m : {1, 2, 4, 8, 16, 512})
    cases.push_back({at("dual-level", m), [=] { return dual_level_matmul({m}); }});
  for (const int group : {32, 128}) {
    const std::string suffix = " g" + std::to_string(group);
    for (const int64_t m : {1, 4, 16, 512}) {
      add("int4 NZ" + suffix, m, {.group_size = group});
      add("int4 ND" + suffix, m, {.tile_width = 0, .group_size = group});
      add("int4 ND-T" + suffix, m, {.tile_width = 0, .transposed = true, .group_size = group});
    }
  }
  add("int4 NZ g128 fp16", 512, {.x_type = ACL_FLOAT16});

  const std::pair<const char*, WeightForm> variants[] = {
      {"int4 NZ g32 fp16", {.group_size = 32, .x_type = ACL_FLOAT16}},
      {"int4 NZ offsets", {.offsets = true}},
      {"int4 NZ-T per-channel", {.transposed = true, .group_size = 0}},
      {"int4 NZ16", {.tile_width = 16}},
      {"int4 NZ32", {.tile_width = 32}},
      {"int4 ND g64", {.tile_width = 0, .group_size = 64}},
      {"int4 ND-T g64", {.tile_width = 0, .transposed = true, .group_size = 64}},
      {"fp4 NZ16", {ACL_FLOAT4_E2M1, 16, false, 32}},
      {"fp4 ND-T", {ACL_FLOAT4_E2M1, 0, true, 32}},
      {"int8 NZ", {ACL_INT8, 32, false, 0}},
      {"int8 ND-T", {ACL_INT8, 0, true, 32}},
      {"e4m3 ND", {ACL_FLOAT8_E4M3FN, 0, false, 0}},
      {"hifloat8 ND-T", {ACL_HIFLOAT8, 0, true, 0}},
  };
  for (const auto& [name, form] : variants) {
    add(name, 1, form,
        form.tile_width != 0 ? "int4 NZ g128 M=1"
        : form.transposed    ? "int4 ND-T g128 M=1"
                             : "int4 ND g128 M=1");
    add(name, 16, form, "int4 NZ g128 M=16");
  }
}

void add_quant_matmuls(std::vector<Case>& cases) {
  for (const int64_t m : {1, 4, 16, 512}) {
    cases.push_back({at("w8a8 NZ", m), [=] { return int8_matmul({m}, 32, false); }});
    cases.push_back(
        {at("w8a8 ND", m), [=] { return int8_matmul({m}, 0, false); }, at("w8a8 NZ", m)});
    cases.push_back(
        {at("w8a8 ND-T", m), [=] { return int8_matmul({m}, 0, true); }, at("w8a8 NZ", m)});
    for (const int64_t group : {32, 128})
      cases.push_back(
          {at("w4a8 NZ g" + std::to_string(group), m), [=] { return w4a8_matmul({m}, group); }});
    cases.push_back(
        {at("mxfp4 NZ-T", m), [=] { return mx_matmul({m}, ACL_FLOAT4_E2M1, 64, true); }});
    cases.push_back({at("mxfp4 ND-T", m), [=] { return mx_matmul({m}, ACL_FLOAT4_E2M1, 0, true); },
                     at("dual-level", m)});
    cases.push_back({at("mxfp4 ND", m), [=] { return mx_matmul({m}, ACL_FLOAT4_E2M1, 0, false); },
                     at("dual-level", m)});
    cases.push_back({at("mxfp8 ND-T", m),
                     [=] { return mx_matmul({m}, ACL_FLOAT8_E4M3FN, 0, true); },
                     at("dual-level", m)});
  }
}

void add_quantizers(std::vector<Case>& cases) {
  cases.push_back({"dynamic int8", [] { return dynamic_quant(ACL_INT8, false); }});
  cases.push_back(
      {"dynamic int4 asymmetric", [] { return dynamic_quant(ACL_INT4, true); }, "dynamic int8"});
  cases.push_back(
      {"dynamic e4m3", [] { return dynamic_quant(ACL_FLOAT8_E4M3FN, false); }, "dynamic int8"});
  cases.push_back({"mx e2m1", [] { return mx_quant(ACL_FLOAT4_E2M1, -1); }});
  cases.push_back({"mx e4m3", [] { return mx_quant(ACL_FLOAT8_E4M3FN, -1); }, "mx e2m1"});
  cases.push_back({"mx e2m1 axis 0", [] { return mx_quant(ACL_FLOAT4_E2M1, 0); }, "mx e2m1"});
  cases.push_back({"dual-level quant", [] { return dual_level_quant(false); }});
  cases.push_back(
      {"dual-level quant smoothed", [] { return dual_level_quant(true); }, "dual-level quant"});
}

void add_swiglus(std::vector<Case>& cases) {
  const std::pair<const char*, SwigluForm> forms[] = {
      {"int8", {}},
      {"e4m3", {.y_type = ACL_FLOAT8_E4M3FN}},
      {"hifloat8", {.y_type = ACL_HIFLOAT8, .round_mode = "round"}},
      {"e2m1", {.y_type = ACL_FLOAT4_E2M1}},
      {"e1m2 floor", {.y_type = ACL_FLOAT4_E1M2, .round_mode = "floor"}},
      {"mode 1", {.mode = 1, .groups = 1}},
      {"static", {.dynamic = false}},
      {"2048 groups, bias", {.groups = 2048, .bias = true}},
      {"axis 0", {.axis = 0, .dynamic = false}},
      {"from bf16", {.x_type = ACL_BF16}},
      {"from fp16", {.x_type = ACL_FLOAT16}},
  };
  for (const auto& entry : forms) {
    cases.push_back(
        {std::string("swiglu ") + entry.first,
         [=] { return swiglu(entry.second.x_type == ACL_INT32 ? 4096 : 8192, 4096, entry.second); },
         &entry == forms ? "" : "swiglu int8"});
  }
  cases.push_back({"swiglu one row", [] { return swiglu(1, 4096, {}); }});
}

void add_expert_layers(std::vector<Case>& cases) {
  const std::pair<const char*, ExpertScheme> schemes[] = {{"experts w8a8", ExpertScheme::kW8A8},
                                                          {"experts w4a8", ExpertScheme::kW4A8},
                                                          {"experts w4a16", ExpertScheme::kW4A16},
                                                          {"experts mxfp4", ExpertScheme::kMxFp4}};
  for (const auto& entry : schemes) {
    for (const int64_t tokens : {1, 16, 512})
      cases.push_back(
          {at(entry.first, tokens), [=] { return expert_layer(entry.second, tokens); }});
  }
}

void add_row_operators(std::vector<Case>& cases) {
  int number = 0;
  for (const char* name :
       {"rms norm", "add rms norm", "add rms norm static", "add rms norm dynamic", "quantize",
        "anti-quantize", "swiglu", "swiglu quant", "sort", "sort quant", "combine", "rotary",
        "cache write"}) {
    const auto which = static_cast<RowOperator>(number++);
    cases.push_back({std::string("rows ") + name, [=] { return row_operator(which); }});
  }
}

void add_conversions(std::vector<Case>& cases) {
  cases.push_back({"pack ND", [] { return pack(ACL_INT4, 0); }});
  cases.push_back({"pack NZ", [] { return pack(ACL_INT4, 64); }});
  cases.push_back({"pack NZ16", [] { return pack(ACL_INT4, 16); }, "pack NZ"});
  cases.push_back({"pack fp4 NZ16", [] { return pack(ACL_FLOAT4_E2M1, 16); }, "pack NZ"});
  cases.push_back({"format cast int8", [] { return format_cast(ACL_INT8); }, "pack NZ"});
  const std::tuple<const char*, aclDataType, aclDataType> casts[] = {
      {"float to bf16", ACL_FLOAT, ACL_BF16},
      {"fp16 to float", ACL_FLOAT16, ACL_FLOAT},
      {"bf16 to fp16", ACL_BF16, ACL_FLOAT16},
      {"float to e4m3", ACL_FLOAT, ACL_FLOAT8_E4M3FN},
      {"float to hifloat8", ACL_FLOAT, ACL_HIFLOAT8},
      {"e5m2 to float", ACL_FLOAT8_E5M2, ACL_FLOAT},
      {"float to e2m1", ACL_FLOAT, ACL_FLOAT4_E2M1},
      {"float to int8", ACL_FLOAT, ACL_INT8},
      {"int64 to int32", ACL_INT64, ACL_INT32}};
  for (const auto& entry : casts) {
    cases.push_back({std::string("cast ") + std::get<0>(entry),
                     [=] { return cast(std::get<1>(entry), std::get<2>(entry)); }, "pack ND"});
  }
}

}  // namespace

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  add_matmuls(cases);
  add_quant_matmuls(cases);
  add_quantizers(cases);
  add_swiglus(cases);
  add_conversions(cases);
  add_expert_layers(cases);
  add_row_operators(cases);
  return cases;
}

}  // namespace bench
