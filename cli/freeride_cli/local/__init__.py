"""FreeRide on one machine, without Kubernetes."""
