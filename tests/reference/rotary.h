// The rotary embedding, and the norm that some operators put before it.
#pragma once

#include "reference/operators.h"

namespace reference {

// As aclnnRotaryPositionEmbedding numbers them.
enum class Turn { kHalf, kInterleave, kQuarter, kInterleaveHalf };

// cos and sin have x's rank and broadcast to it. Values beyond their width stay as they are.
std::vector<Sum> rotated(const Data& x, const Data& cos, const Data& sin, Turn turn);

// A table like this one, whose cosines are 1 and whose sines are 0.
Data no_turns(Data table);

// The RMS norm of each run of values that is as long as gamma. beta may be absent.
std::vector<Sum> normed_heads(const Data& x, const Data& gamma, const Data& beta, double epsilon);

}  // namespace reference
