/* The calls that only the observer intercepts, as rows of common/calls.h. */
