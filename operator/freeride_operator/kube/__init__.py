"""Talks to the API server: watches, caches and the lease. It knows nothing of plans."""
