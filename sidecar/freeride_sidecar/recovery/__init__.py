"""What keeps training safe while the sidecar is away, and lets the next one take over."""
