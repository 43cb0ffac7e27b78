// Runs a rotary embedding whose arguments have been checked.
#pragma once

#include "runtime/plan.h"

namespace fh {

// The rows of x and out are heads. Without positions, cos and sin have a row for each of them.
// With positions, x is [tokens, heads, width], and cos and sin have a row for each position.
struct RotaryPart {
  Tensor x, out, cos, sin;
  OptionalTensor gamma, beta;  // Of a norm that comes first.
};

struct RotaryJob {
  std::vector<RotaryPart> parts;
  Pairing of_x, of_angles, of_out;
  OptionalTensor positions;  // [tokens], or [sections, tokens].
  Shape sections;            // How many pairs follow each row of positions.
  bool interleaves_sections = false;
  double epsilon = 0;
};

PlanPointer plan_rotary_job(const RotaryJob& job);

// x * cos + (x @ matrix) * sin.
PlanPointer plan_rotation_by_matrix(const RotaryPart& part, const Tensor& matrix);

}  // namespace fh
