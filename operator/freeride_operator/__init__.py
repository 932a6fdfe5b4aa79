"""The operator: turns jobs and side tasks into pods."""
