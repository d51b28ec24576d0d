#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int count_gpus();

int main(int count, char** arguments) {
  char self[4096] = "";
  const char* override = getenv("HSA_OVERRIDE_GFX_VERSION");
  printf("gpus: %d\noverride: %s\n", count_gpus(), override ? override : "none");
  printf("self: %s\n", readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? self : "");
  printf("arguments: %d\nchild: %d\n", count - 1, system("true"));
}
