// Reads the known answers in tests/data.
#pragma once

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "support/placed.h"

namespace support {

using Json = nlohmann::json;

// The cases of one file; with `op`, only that operator's.
inline std::vector<Json> cases_in(const std::string& file, const std::string& op = "") {
  std::vector<Json> cases =
      Json::parse(std::ifstream(FOOTHILL_SOURCE "/tests/data/" + file)).at("cases");
  std::erase_if(cases, [&](const Json& entry) { return !op.empty() && entry.at("op") != op; });
  if (cases.empty()) throw std::runtime_error(file + " has no such cases");
  return cases;
}

inline aclDataType type_named(const std::string& name) {
  static const std::map<std::string, aclDataType> types = {
      {"INT4", ACL_INT4},     {"INT8", ACL_INT8},
      {"INT32", ACL_INT32},   {"INT64", ACL_INT64},
      {"FLOAT", ACL_FLOAT},   {"FLOAT16", ACL_FLOAT16},
      {"BFLOAT16", ACL_BF16}, {"FLOAT4_E2M1", ACL_FLOAT4_E2M1},
      {"uint8", ACL_UINT8},   {"float16", ACL_FLOAT16},
      {"bfloat16", ACL_BF16}, {"float32", ACL_FLOAT},
      {"float64", ACL_DOUBLE}};
  return types.at(name);
}

inline std::vector<uint8_t> bytes_of_hex(const std::string& hex) {
  std::vector<uint8_t> bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes.push_back(std::stoi(hex.substr(i, 2), nullptr, 16));
  return bytes;
}

// A tensor given by its values or its bytes, and read as `type` if that is given.
inline Data data_of(const Json& tensor, aclDataType type = ACL_DT_UNDEFINED) {
  if (tensor.is_null()) return {};
  if (type == ACL_DT_UNDEFINED) type = type_named(tensor.at("dtype"));
  Shape shape = tensor.at("shape");
  if (tensor.contains("values")) return {type, shape, tensor.at("values")};
  if (reference::bits_of(type) == 4) shape.back() *= 2;
  return from_bytes(type, shape, bytes_of_hex(tensor.at("hex")));
}

}  // namespace support
