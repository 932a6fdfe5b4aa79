"""Which device a side task should ride. Pure."""
