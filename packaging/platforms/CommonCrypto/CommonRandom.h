/* Stands in for a header of Apple's SDK, so that the code can be linted. Nothing is linked against it. */
#include <stddef.h>

int CCRandomGenerateBytes(void *bytes, size_t count);
