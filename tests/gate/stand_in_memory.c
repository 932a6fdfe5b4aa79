/* The stand-in driver's memory. Part of stand_in_driver.c. */
static bool stand_in_copy(void *to, const void *from, size_t n) { return false; }
