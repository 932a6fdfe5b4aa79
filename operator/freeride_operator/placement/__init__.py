"""Chooses the device for a side pod. Pure."""
