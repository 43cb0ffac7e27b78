// The two-phase operators by their C names, on arguments in the order of their prototypes.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace binding {

enum class Phases { kFirst, kBoth };

void call_operator(std::string_view name, const nanobind::tuple& arguments, Phases phases);

// The storage shape and format that aclnnNpuFormatCast wants for the tiles of a view.
nanobind::tuple tiled_storage(nanobind::handle view, int partner_type);

}  // namespace binding
