"""What to do about a SideTask. Pure."""
