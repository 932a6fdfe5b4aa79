"""The freeride command."""
