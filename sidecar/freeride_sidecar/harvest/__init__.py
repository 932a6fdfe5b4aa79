"""Carries out the decisions on each device. All of this state belongs to the fast loop's thread."""
