// libraries.cmake puts this ahead of BlasKernel.cpp, and says why.
#include <ATen/Config.h>
#undef AT_BLAS_USE_CBLAS_DOT
#define AT_BLAS_USE_CBLAS_DOT() 1
