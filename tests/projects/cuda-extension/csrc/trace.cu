#include <optix.h>
