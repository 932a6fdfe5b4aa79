"""Says why a side task's CUDA graph runs whole, and not in pieces that fit the bubbles."""

from freeride.pages import Unsplit

_CAUSES: dict[int, str] = {
    Unsplit.OWNS_MEMORY: "it allocates or frees memory; allocate before capturing it",
    Unsplit.HAS_CONDITIONS: "it has a conditional node; branch and loop on the host",
    Unsplit.WAITS_OUTSIDE: "it waits for a value or a semaphore; wait outside the graph",
    Unsplit.ON_DEVICE: "the program launches graphs from the GPU; launch them from the host",
    Unsplit.UNFOLLOWED_UPDATE: "the gate cannot follow an update of it; instantiate it anew instead",
}
_REFUSED = "the driver refused to copy it; raise gpuMemory, or capture shorter graphs"


def explanation(reported: int) -> str:
    """For what a launch gate reports as `UNSPLIT`; empty for 0."""
    return f"a long CUDA graph cannot run in pieces: {_CAUSES.get(reported, _REFUSED)}" if reported else ""
