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
        self._own = 0
        self._joined: set[int] = set()
        patches.wrap(torch.cuda, "set_stream", self._note)

    def begin_step(self) -> None:
        """The stream on which a step begins is the trainer's own."""
        self._own = self._torch.cuda.current_stream().stream_id

    def leave_out_fsdp(self, module: Any) -> None:
        """Seen from the host, FSDP's streams are busy at nearly every wait.

        But a pass awaits the parameters that it gathers, and the last one the reduction of its gradients. So
        they are done when the GPU gets to the wait.
        """
        state = module._get_fsdp_state() if hasattr(module, "_get_fsdp_state") else None
        for value in getattr(getattr(state, "_comm_ctx", None), "__dict__", {}).values():
            if hasattr(value, "stream_id"):
                self._joined.add(value.stream_id)

    def is_in_one(self) -> bool:
        return bool(self._torch.cuda.current_stream().stream_id != self._own)

    def are_busy(self) -> bool:
        # Asking during a graph capture would spoil the capture.
        if self._torch.cuda.is_current_stream_capturing():
            return False
        others = self.used.keys() - self._joined - {self._own}
        return any(not self.used[key].query() for key in others)

    def _note(self, set_stream: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._torch.compiler.is_compiling():
            for stream in (*args, *kwargs.values()):
                key = getattr(stream, "stream_id", None)
                # torch's own streams, of id 0 or odd, last for ever. Another library's may be destroyed.
                if isinstance(key, int) and (key == 0 or key % 2):
                    self.used[key] = stream
        return set_stream(*args, **kwargs)
