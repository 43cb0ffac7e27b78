#pragma once

#include <string>

#include "chips/table.h"

namespace fh {

void require_operator(const Chip& chip, const Operator& op);
void require_type(const Chip& chip, const char* name, aclDataType type);
// Without a profile, a call is refused only if every chip that has the operator refuses it.
bool has_rules(const Chip& chip, const Operator& op);
void enforce_rules(const Chip& chip, const Operator& op, const Facts& call);

// The whole table, as Markdown.
std::string support_matrix();

}  // namespace fh
