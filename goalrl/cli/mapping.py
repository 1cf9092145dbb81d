"""`goalrl map`."""

import argparse
from collections.abc import Callable

from goalrl.cli import settings
from goalrl.cli.modules import allow_named_modules
from goalrl.outputs.mapping import draw_map

Command = Callable[[argparse.Namespace], int | None]


def add_command(add: Callable[[str, Command], argparse.ArgumentParser]) -> None:
    parser = add("map", _map)
    parser.add_argument("run", metavar="RUN", help="a run's logdir, or one of its ckpt-* folders")
    parser.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .pdf")
    parser.add_argument("--goal", nargs="+", metavar="X", help="where the route ends; by default far from its start")
    parser.add_argument("--start", nargs="+", metavar="X", help="where it begins; by default far from the goal")
    parser.add_argument("--axes", nargs="+", metavar="N", help="the two numbers of a goal to draw (default: 0 1)")


def _map(arguments: argparse.Namespace) -> None:
    """Draw where a run has been, its graph, and its route to a goal."""
    allow_named_modules([], opens_runs=True)
    draw_map(arguments.run, arguments.output, **{name: _numbers(arguments, name) for name in ("goal", "start", "axes")})
    print(f"Wrote {arguments.output}")


def _numbers(arguments: argparse.Namespace, name: str) -> list | None:
    """From `1 2`, `1,2` or `[1, 2]`."""
    words = getattr(arguments, name)
    return words and [settings.literal(word) for word in " ".join(words).strip("[]()").replace(",", " ").split()]
