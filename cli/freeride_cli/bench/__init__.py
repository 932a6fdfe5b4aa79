"""Measures what side tasks gain and what training pays."""
