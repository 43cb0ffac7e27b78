/* For `make docs`. */
#include <stdio.h>

#include "foothill/foothill.h"

int main(void) {
  const char* markdown = NULL;
  return foothillGetSupportMatrix(&markdown) != 0 || fputs(markdown, stdout) < 0;
}
