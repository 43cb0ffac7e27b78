/* Frameworks open the vendor's libraries by name; all the names must share one state. */
#include <dlfcn.h>
#include <stdint.h>

int main(void) {
  int (*set_device)(int32_t) = dlsym(dlopen("libascendcl.so", RTLD_NOW), "aclrtSetDevice");
  int (*get_device)(int32_t*) = dlsym(dlopen("libopapi_nn.so", RTLD_NOW), "aclrtGetDevice");
  int32_t device = -1;
  return set_device == 0 || get_device == 0 || set_device(0) != 0 || get_device(&device) != 0 ||
         device != 0;
}
