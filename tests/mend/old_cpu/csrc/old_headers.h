#ifndef WITHOUT_OLD_HEADERS
#include <ATen/Half.h>
#include <ATen/core/Error.h>
#include <TH/TH.h>
#include <c10/util/variant.h>
#endif
