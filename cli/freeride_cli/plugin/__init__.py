"""What `kubectl freeride` reads from a cluster, and how it shows it. It never writes to one."""
