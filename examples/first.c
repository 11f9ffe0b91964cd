#include <stdio.h>
#include <unisono/unisono.h>

int main(void) {
  unisono_comm* world;
  unisono_status status = unisono_comm_create(NULL, &world);
  float value = (float)unisono_comm_rank(world) + 1;
  if (status == UNISONO_OK) status = unisono_all_reduce(world, &value, &value, 1, UNISONO_FLOAT32, UNISONO_SUM, NULL);
  if (status == UNISONO_OK) printf("rank %d: the sum is %g\n", unisono_comm_rank(world), value);
  if (status != UNISONO_OK) fprintf(stderr, "%s\n", unisono_last_error());
  unisono_comm_destroy(world);
  return status;
}
