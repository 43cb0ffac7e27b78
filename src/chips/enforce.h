#pragma once

#include <string>

#include "chips/facts.h"
#include "runtime/chip.h"

namespace fh {

void require_operator(const Chip& chip, const char* op);
void enforce_rules(const Chip& chip, const char* op, const Facts& call);

// The whole table, as Markdown.
std::string support_matrix();

}  // namespace fh
