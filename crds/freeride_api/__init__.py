"""Models of the freeride.dev resources."""
