/* The calls that only the launch gate intercepts, as rows of calls.h. */
#include "../memory/calls.h"
