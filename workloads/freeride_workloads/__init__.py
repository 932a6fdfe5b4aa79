"""A reference trainer and side tasks."""
