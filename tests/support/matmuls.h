// Every kind of matmul behind one interface, for properties that all of them must have.
#pragma once

#include "support/experts.h"

namespace support {

struct MatmulKind {
  enum Entry { kGrouped, kDense, kDualLevel };

  ExpertForm form;
  Entry entry;
  bool tiled, transposed;  // The weight. A transposed one's tables are transposed too.

  std::string name() const;
};

std::vector<MatmulKind> all_matmul_kinds();

class Matmul {
 public:
  // A dense kind takes the first expert.
  Matmul(const MatmulKind& kind, const Experts& experts);
  // One whose plan() takes any sizes.
  static Matmul of_any_size(const MatmulKind& kind, Random& random);

  // Sets `out`. In a grouped kind, a third of the rows go to the last expert.
  Outcome run(const Data& x, const Data& token_scale);
  // Only the first phase, on tensors of these sizes that have no memory. K is a multiple of 64.
  Outcome plan(int64_t m, int64_t n, int64_t k);
  // The same for each expert.
  void set_bias(const Data& row);

  Placed out;

 private:
  using Resize = std::function<Placed(const Placed&)>;
  Outcome call_with(const Data& x, const Data& token_scale, const Resize& resize);
  Data own_part(const Data& stack) const;
  Placed table(const Data& stack) const;

  MatmulKind kind_;
  Experts experts_;
  Placed weight_, scale_, antiquant_scale_, antiquant_offset_, bias_;
};

}  // namespace support
