"""Builds the images and runs the end-to-end tests on a cluster of its own."""
