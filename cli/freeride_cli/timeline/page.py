"""A timeline as one HTML page that needs no other file and no network."""

import json
from importlib.resources import files

from freeride_cli.timeline.model import Timeline
from freeride_sidecar.model import Span

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>FreeRide timeline</title>
<style>{style}</style>
<h1></h1>
<nav>
  <span id="legend"></span>
  <button id="zoom-in">Zoom in</button>
  <button id="zoom-out">Zoom out</button>
  <button id="earlier">Earlier</button>
  <button id="later">Later</button>
  <button id="all">Show all</button>
</nav>
<main></main>
<p id="detail"></p>
<script type="application/json" id="timeline">{data}</script>
<script>{script}</script>
</html>
"""


def render(timeline: Timeline) -> str:
    origin_ns = timeline.start_ns

    def rows(spans: list[Span]) -> list[tuple[float, float, str]]:
        return [
            ((s.start_ns - origin_ns) // 1000 / 1e3, (s.end_ns - origin_ns) // 1000 / 1e3, s.name)
            for s in spans
        ]

    lanes = [
        {
            "title": lane.title,
            "device": lane.device,
            "training": rows(lane.training()),
            "bubbles": rows(lane.of_kind("bubble")),
            "side": rows(lane.of_kind("side")),
        }
        for lane in timeline.lanes
    ]
    data = json.dumps({"title": timeline.title, "lanes": lanes}, separators=(",", ":"))
    folder = files(__package__)
    return _PAGE.format(
        style=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        data=data.replace("<", "\\u003c"),  # so that no name can end its element
    )
