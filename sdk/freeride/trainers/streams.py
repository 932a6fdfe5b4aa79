"""The trainer's other CUDA streams. While one of them has work, a wait is not a bubble."""

from typing import Any

from freeride.trainers.patches import Function, Patches


class OtherStreams:
    """Asks the streams from the host, which is ahead of the GPU and so errs on the side of busy.

    Having the GPU join them before a marker would be exact, but where streams share a hardware queue it
    would hold up the trainer's own kernels.
    """

    def __init__(self, torch: Any, patches: Patches) -> None:
        self._torch = torch
        self.used: dict[int, Any] = {}
        patches.wrap(torch.cuda, "set_stream", self._note)

    def are_busy(self) -> bool:
        # Asking during a graph capture would spoil the capture.
        if self._torch.cuda.is_current_stream_capturing():
            return False
        current = self._torch.cuda.current_stream().stream_id
        return any(not stream.query() for key, stream in list(self.used.items()) if key != current)

    def _note(self, set_stream: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._torch.compiler.is_compiling():
            for stream in (*args, *kwargs.values()):
                key = getattr(stream, "stream_id", None)
                # torch's own streams, of id 0 or odd, last for ever. Another library's may be destroyed.
                if isinstance(key, int) and (key == 0 or key % 2):
                    self.used[key] = stream
        return set_stream(*args, **kwargs)
