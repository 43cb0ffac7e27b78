#pragma once

#include <string>

#include "chips/table.h"

namespace fh {

void require_operator(const Chip& chip, const Operator& op);
void require_type(const Chip& chip, const char* name, aclDataType type);
// False if enforce_rules would pass any call, which then need not record its facts.
bool has_rules(const Chip& chip, const Operator& op);
// Without a profile, a call is refused only if every chip that has the operator refuses it.
void enforce_rules(const Chip& chip, const Operator& op, const Facts& call);

// The whole table, as Markdown.
std::string support_matrix();

}  // namespace fh
