// The version MAJOR.MINOR of a release of cuBLAS. With LT this is all of its cuBLASLt.

#include "emulator.h"

// The properties are the major version, the minor one and the patch level.
int release_property(int property) { return property == 0 ? MAJOR : property == 1 ? MINOR : 0; }

#ifdef LT
EXPORT int cublasLtGetProperty(int property, int* value) {
    *value = release_property(property);
    return 0;
}
#else
extern "C" int cublasLtGetProperty(int property, int* value);

// Like NVIDIA's cuBLAS, this one reports the version of whichever cuBLASLt it is bound to.
EXPORT int cublasGetProperty(int property, int* value) { return cublasLtGetProperty(property, value); }
#endif
