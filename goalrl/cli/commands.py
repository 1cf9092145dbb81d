"""The subcommands: their arguments, and the call that each one makes."""

import argparse
import importlib.metadata
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from goalrl.api.evaluation import evaluate
from goalrl.api.exporting import export
from goalrl.api.loading import load_policy
from goalrl.api.plan import make_plan, run_settings
from goalrl.api.plotting import plot
from goalrl.api.recording import check_film, record
from goalrl.api.records import settings_record
from goalrl.api.sources import EnvSource
from goalrl.api.training import train
from goalrl.cli import config, settings
from goalrl.cli.parser import Parser
from goalrl.envs.checker import check_env
from goalrl.errors import UsageError
from goalrl.networks.backends import choose_backend
from goalrl.run.checkpoints import read_record

Arguments = argparse.Namespace

_EXAMPLE = "Try: goalrl train goalrl/PointReach-v0 --steps 4000 --logdir runs/point"
_ABOUT_SETTINGS = (
    "An agent's defaults depend on its algorithm: --print-config shows them. "
    "A switch such as --progress is turned off by --no-progress."
)


def make_parser() -> argparse.ArgumentParser:
    parser = Parser("goalrl", description="Goal-conditioned reinforcement learning with hindsight.", epilog=_EXAMPLE)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("goalrl"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[Arguments], int | None]) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    training = add("train", _train)
    training.usage = "%(prog)s ENV [--SETTING VALUE ...]"
    training.description = f"{training.description} {_ABOUT_SETTINGS}"
    training.add_argument("env", nargs="?", metavar="ENV", help="An env id, such as FetchPush-v4 or my_module:MyEnv-v0")
    training.add_argument("--config", metavar="FILE", help="Settings in TOML, or a run's run.json; flags override them")
    training.add_argument("--print-config", action="store_true", help="Print every setting as TOML, and do not train")
    settings.add_flags(training)

    evaluation = add("eval", _evaluate)
    _add_playing(evaluation, episodes=100)
    evaluation.add_argument("--json", action="store_true", help="print the figures as JSON")

    checking = add("check", _check)
    checking.add_argument("env", metavar="ENV", help="an env id")
    _add_episodes(checking, episodes=5)

    plotting = add("plot", _plot)
    plotting.add_argument(
        "runs", nargs="+", metavar="RUN", help="logdirs, or folders of them; equal settings are joined"
    )
    plotting.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .pdf")
    plotting.add_argument("--x", choices=("steps", "time"), default="steps", help="the horizontal axis")
    plotting.add_argument("--metric", help="a key of metrics.jsonl; by default success, or else the return")

    recording = add("record", _record)
    _add_playing(recording, episodes=3)
    recording.add_argument("--output", required=True, metavar="FILE", help="a .gif or .mp4")

    exporting = add("export", _export)
    _add_run(exporting)
    exporting.add_argument("--output", required=True, metavar="FILE", help="an .onnx")
    return parser


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's logdir, or one of its ckpt-* folders")
    parser.add_argument("--which", choices=("latest", "best"), default="latest", help="the policy to take")


def _add_episodes(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("--episodes", type=int, default=episodes, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="chooses the episodes")
    parser.add_argument("--env-kwargs", nargs="+", metavar="KEY=VALUE", help="arguments of the env's constructor")
    parser.add_argument("--max-episode-length", type=int, metavar="STEPS", help="the time limit")


def _add_playing(parser: argparse.ArgumentParser, episodes: int) -> None:
    _add_run(parser)
    parser.add_argument("--env", help="an env id; by default the run's")
    parser.add_argument("--backend", help="torch or tf")
    _add_episodes(parser, episodes)


def _allow_local_modules(*env_ids: str | None) -> None:
    """An id such as `my_module:MyEnv-v0` may name a file in this folder, where an installed command does not look."""
    if any(":" in (env_id or "") for env_id in env_ids):
        sys.path.append(str(Path.cwd()))


def _episode_options(arguments: Arguments, recorded: dict[str, Any]) -> dict[str, Any]:
    given = settings.parse_mapping("env_kwargs", arguments.env_kwargs or [])
    length = arguments.max_episode_length
    return {
        "episodes": arguments.episodes,
        "seed": arguments.seed,
        "env_kwargs": (recorded.get("env_kwargs") or {}) | given,
        "max_episode_length": recorded.get("max_episode_length") if length is None else length,
    }


def _playing(arguments: Arguments) -> dict[str, Any]:
    """The policy, the env and the episodes that `eval` and `record` are asked for."""
    recorded = read_record(arguments.run)
    if arguments.env not in (None, recorded.get("env")):
        recorded = {"env": arguments.env}
    if not recorded.get("env"):
        raise UsageError(f"{arguments.run} was trained on an env that was made in Python. Name one with --env.")
    _allow_local_modules(recorded["env"])
    options = _episode_options(arguments, recorded)
    policy = load_policy(arguments.run, backend=arguments.backend, which=arguments.which)
    return {"policy": policy, "env": recorded["env"], **options}


def _train(arguments: Arguments) -> None:
    """Train an agent, or resume a run."""
    chosen = (config.read(arguments.config) if arguments.config else {}) | settings.from_flags(arguments)
    configured = chosen.pop("env", None)
    if not (env := arguments.env or configured):
        raise UsageError("Name an env before the flags, as in: goalrl train FetchReach-v4 --steps 4000")
    _allow_local_modules(env, chosen.get("eval_env"))
    if arguments.print_config:
        print(config.as_toml(_resolve(env, chosen)), end="")
        return
    run = train(env, **chosen)
    logdir = chosen.get("logdir")
    outcome = f"Next: goalrl eval {logdir}" if logdir else "Nothing was saved: pass --logdir to keep a run."
    print(f"Trained {run.settings['algo']} on {env} for {run.steps:,} steps in {run.seconds:.0f} s. {outcome}")


def _resolve(env: str, chosen: dict[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in chosen.items() if name not in settings.TEXTS}
    algo, preset = chosen.get("algo"), chosen.get("preset")
    with ExitStack() as stack:
        spec = EnvSource(env, run_settings(algo, preset, rest), stack).spec
    plan = make_plan(spec, algo, preset, rest)
    places = {name: chosen.get(name) for name in ("logdir", "demonstrations", "eval_env")}
    return settings_record(env, plan, choose_backend(chosen.get("backend"))) | places


def _evaluate(arguments: Arguments) -> None:
    """Measure a run's policy on fresh episodes."""
    result = evaluate(**_playing(arguments))
    if arguments.json:
        print(json.dumps(vars(result)))
        return
    if result.success_rate is not None:
        print(f"success rate  {result.success_rate:.0%} (at any step {result.any_success_rate:.0%})")
    print(f"mean return   {result.mean_return:.2f}\nmean length   {result.mean_length:.1f}")
    print(f"episodes      {result.episodes}")


def _check(arguments: Arguments) -> int:
    """Say what in an env would break hindsight."""
    _allow_local_modules(arguments.env)
    report = check_env(arguments.env, **_episode_options(arguments, {}))
    print(report)
    return int(not report.ok)


def _plot(arguments: Arguments) -> None:
    """Draw the learning curves of runs."""
    plot(arguments.runs, arguments.output, x=arguments.x, metric=arguments.metric)
    print(f"Wrote {arguments.output}")


def _record(arguments: Arguments) -> None:
    """Film a run's policy."""
    check_film(arguments.output)
    record(output=arguments.output, **_playing(arguments))
    print(f"Wrote {arguments.output}")


def _export(arguments: Arguments) -> None:
    """Write a run's policy as an ONNX file."""
    export(arguments.run, arguments.output, which=arguments.which)
    print(f"Wrote {arguments.output}")
