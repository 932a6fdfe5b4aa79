"""Reads SideTask manifests for `freeride run --side-file`, without the resources' models."""
