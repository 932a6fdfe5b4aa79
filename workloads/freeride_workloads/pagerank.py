"""PageRank by power iteration, as a side task."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from freeride_workloads import files, graphs, options, runner
from freeride_workloads.errors import InputError

_TOLERANCE = 1e-10
# Edges are kept in chunks, so that no kernel is long and scratch memory does not grow with the graph.
_CHUNK_EDGES = 1 << 24
_ITERATIONS_PER_STEP = 3


class PageRank(runner.Workload):
    """Rank the nodes of a directed graph."""

    name = "pagerank"

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--graph",
            type=Path,
            metavar="FILE",
            help="a source and a target on each line; default: generated",
        )
        add("--output", type=Path, metavar="FILE", help="where to write a JSON object of node id to score")
        add("--damping", type=options.positive_real, default=0.85, help="default: 0.85")
        graphs.add_options(parser)

    def read_input(self) -> None:
        settings = self.settings
        if settings.damping >= 1:
            raise InputError(f"--damping {settings.damping} would never converge; pass a value below 1")
        if settings.output:
            files.check_writable(settings.output)
        self._edges = None
        if settings.graph is None:
            self.say("no --graph: ranking generated input")
            return
        self._edges = graphs.read_edges(
            settings.graph,
            self.say,
            header=settings.header,
            text_ids=settings.text_ids,
            columns=settings.columns,
        )
        self._digest = graphs.digest(self._edges.sources, self._edges.targets)
        self.say(f"{len(self._edges.nodes)} nodes, {len(self._edges.sources)} edges")

    def place(self) -> None:
        if self._edges:
            nodes = len(self._edges.nodes)
            sources, targets = (
                torch.from_numpy(ends).to(self.device).split(_CHUNK_EDGES)
                for ends in (self._edges.sources, self._edges.targets)
            )
            self._chunks = list(zip(sources, targets, strict=True))
        else:
            nodes, chunks, edges = (1 << 23, 6, _CHUNK_EDGES) if self.full_size else (1 << 15, 1, 1 << 18)
            self._chunks = [self._generate(nodes, edges) for _ in range(chunks)]
            self._digest = f"generated, {nodes} nodes, on {self.device.type}"

        degrees = torch.zeros(nodes, dtype=torch.float64, device=self.device)
        for chunk, _ in self._chunks:
            degrees.index_add_(0, chunk, degrees.new_ones(len(chunk)))
        self._followed = self.settings.damping / degrees.clamp_(min=1)
        self._scores = torch.full_like(degrees, 1 / nodes)
        self._change = degrees.new_ones(())

    def _generate(self, nodes: int, edges: int) -> tuple[Tensor, Tensor]:
        """Random links, of which a few popular nodes get far more than their share."""
        sources = torch.randint(nodes, (edges,), dtype=torch.int32, device=self.device)
        targets = torch.rand(edges, device=self.device).square_().mul_(nodes - 1).int()
        return sources, targets

    def advance(self) -> None:
        for _ in range(_ITERATIONS_PER_STEP):
            previous = self._scores
            per_link = previous * self._followed
            scores = torch.zeros_like(previous)
            for sources, targets in self._chunks:
                scores.index_add_(0, targets, per_link.index_select(0, sources))
            # What followed no link, by a random jump or from a dead end, is spread over all nodes.
            self._scores = scores.add_((1 - scores.sum()) / len(scores))
        self._change = (self._scores - previous).abs_().sum()

    def is_complete(self) -> bool:
        # By this many iterations exact arithmetic has converged, so any change that is left is rounding.
        enough = math.log(_TOLERANCE / 2, self.settings.damping)
        return self.done * _ITERATIONS_PER_STEP > enough or self._change.item() < _TOLERANCE

    def finish(self) -> None:
        outcome = "converged" if self.is_complete() else "stopped by --steps before it converged"
        self.say(f"{outcome}, after {self.done * _ITERATIONS_PER_STEP} iterations")
        if self.settings.output:
            scores = self._scores.tolist()
            nodes = self._edges.nodes if self._edges else (f"generated-{n}" for n in range(len(scores)))
            with files.replacing(self.settings.output) as stream:
                stream.write(json.dumps(dict(zip(nodes, scores, strict=True)), indent=0).encode() + b"\n")

    def identity(self) -> dict[str, object]:
        return {"graph": self._digest, "damping": self.settings.damping}

    def state(self) -> dict[str, Any]:
        return {"scores": self._scores, "change": self._change}

    def restore(self, state: dict[str, Any]) -> None:
        self._scores.copy_(state["scores"])
        self._change.copy_(state["change"])


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(PageRank, argv)


if __name__ == "__main__":
    main()
