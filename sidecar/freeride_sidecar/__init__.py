"""The per-node daemon that turns bubbles into grants."""
