"""The FreeRide SDK."""
