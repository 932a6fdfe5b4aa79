/* The calls about memory that the launch gate intercepts, as rows of common/calls.h. */
