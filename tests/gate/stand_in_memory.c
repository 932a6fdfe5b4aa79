/* The stand-in driver's memory. Part of stand_in_driver.c. */
