"""Decides which resource to plan and when, and carries each plan out."""
