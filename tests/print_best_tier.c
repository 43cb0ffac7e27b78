/* So that `make` can build the sanitized library for this host's best tier. */
#include <stdio.h>

#include "foothill/foothill.h"

int main(void) {
  const char* tier = NULL;
  return foothillGetIsa(&tier) != 0 || puts(tier) < 0;
}
