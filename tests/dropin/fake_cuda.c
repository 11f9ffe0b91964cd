/* A test double of the CUDA driver. Its device memory faults unless it is reached through cuMemcpy. */
#include <string.h>
#include <sys/mman.h>

static char content[4096];
static char* device;

void* device_memory(void) { return device = mmap(NULL, sizeof content, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static char* behind(char* address) {
  return device != NULL && address >= device && address < device + sizeof content ? content + (address - device)
                                                                                  : address;
}

int cuMemcpy(char* to, char* from, size_t bytes) {
  memcpy(behind(to), behind(from), bytes);
  return 0;
}

int cuPointerGetAttribute(unsigned* value, int attribute, char* address) {
  if (attribute == 2 && behind(address) != address) *value = 2;
  return 0;
}

int cuStreamSynchronize(void* stream) { return 0; }
