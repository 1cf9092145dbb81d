"""The subcommands: their arguments, and the call that each one makes."""

import argparse
import importlib.metadata
import re
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from goalrl.cli import config, evaluating, settings
from goalrl.cli.modules import allow_named_modules
from goalrl.cli.parser import Parser
from goalrl.diagnosis import diagnose
from goalrl.envs.checker import check_env
from goalrl.errors import UsageError
from goalrl.outputs.collecting import collect
from goalrl.outputs.dataset_report import check_dataset
from goalrl.outputs.exporting import export
from goalrl.outputs.mapping import draw_map
from goalrl.outputs.video import record
from goalrl.privacy import hidden
from goalrl.rows import State
from goalrl.run.checkpoints import is_stored_run, logdir_of
from goalrl.settings import checked
from goalrl.studies.plotting import BANDS, plot
from goalrl.studies.sweeping import sweep
from goalrl.studies.tables import table
from goalrl.training.plan import ask_again, made_in_python
from goalrl.training.resolving import resolve
from goalrl.training.training import train
from goalrl.training.trust import refuse_stored_code, with_stored_arguments

Arguments = argparse.Namespace

_EXAMPLE = "Try: goalrl train goalrl/PointReach-v0 --steps 4000 --logdir runs/point"
_PLACES = ("logdir", "from_checkpoint", "dataset", "columns", "demonstrations", "eval_env")
_ABOUT_RUN = "a run's logdir, or one of its ckpt-* folders"
_ABOUT_SETTINGS = (
    "An agent's defaults depend on its algorithm: goalrl train --print-config shows them. "
    "A switch such as --progress is turned off by --no-progress."
)


def make_parser(algo: str | None = None) -> argparse.ArgumentParser:
    """`algo` may bring flags of its own."""
    parser = Parser("goalrl", description="Goal-conditioned reinforcement learning with hindsight.", epilog=_EXAMPLE)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("goalrl"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[Arguments], int | None]) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        added.set_defaults(command=command, opens_runs=command not in (_train, _sweep, _check))
        return added

    training = add("train", _train)
    _add_training(training, algo)
    training.add_argument("--print-config", action="store_true", help="Print every setting as TOML, and do not train")

    sweeping = add("sweep", _sweep)
    _add_training(sweeping, algo)
    sweeping.add_argument("--seeds", type=int, default=3, metavar="N", help="Runs of each setting (default: 3)")
    sweeping.add_argument("--vary", action="append", default=[], metavar="NAME=X,Y", help="A setting and its values")
    sweeping.add_argument("--processes", type=int, metavar="N", help="Runs at once; by default one for each core")

    evaluation = add("eval", _evaluate)
    evaluation.add_argument("runs", nargs="+", metavar="RUN", help="logdirs, ckpt-* folders, or folders of runs")
    _add_playing(evaluation, episodes=None)
    evaluation.add_argument("--goals", metavar="LIST", help="goals to take in turn, as in '[[0.1, 0.2], [0.3, 0.4]]'")
    evaluation.add_argument("--reset-options", metavar="LIST", help="options of reset to take in turn, as JSON")
    evaluation.add_argument("--json", action="store_true", help="print the figures as JSON, a line for each run")
    evaluation.add_argument("--csv", nargs="?", const="-", metavar="FILE", help="write them as CSV, or print that")
    evaluation.add_argument("--each-episode", action="store_true", help="give a row for each episode")

    checking = add("check", _check)
    checking.add_argument("env", nargs="?", metavar="ENV", help="an id, or my_module:MyEnv")
    checking.add_argument("--dataset", metavar="FILE_OR_ID", help="describe these episodes, and fit them to any ENV")
    settings.add_columns(checking)
    _add_episodes(checking, episodes=5)

    diagnosing = add("diagnose", _diagnose)
    diagnosing.add_argument("run", metavar="RUN", help="a run's logdir")
    diagnosing.add_argument("--output", metavar="FILE", help="a .png, .svg or .pdf; by default RUN/diagnosis.png")

    plotting = add("plot", _plot)
    _add_study(plotting)
    plotting.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .pdf")
    plotting.add_argument("--x", choices=("steps", "time"), default="steps", help="the horizontal axis")
    plotting.add_argument("--band", choices=BANDS, default="range", help="of the runs, or their bootstrap interval")
    plotting.add_argument("--title", help="by default the env")

    listing = add("table", _table)
    _add_study(listing)
    listing.add_argument("--output", metavar="FILE", help="a .csv, .md or .tex")
    listing.add_argument("--target", type=float, help="count the steps to this value; 0.9 for success")

    recording = add("record", _record)
    recording.add_argument("run", metavar="RUN", help=_ABOUT_RUN)
    _add_playing(recording, episodes=3)
    recording.add_argument("--output", required=True, metavar="FILE", help="a .gif or .mp4")

    drawing = add("map", _map)
    drawing.add_argument("run", metavar="RUN", help=_ABOUT_RUN)
    drawing.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .pdf")
    drawing.add_argument("--goal", nargs="+", metavar="X", help="where the route ends; by default far from its start")
    drawing.add_argument("--start", nargs="+", metavar="X", help="where it begins; by default far from the goal")
    drawing.add_argument("--axes", nargs="+", metavar="N", help="the two numbers of a goal to draw (default: 0 1)")

    collecting = add("collect", _collect)
    collecting.add_argument("run", metavar="RUN", help=_ABOUT_RUN)
    _add_playing(collecting, episodes=100)
    collecting.add_argument("--output", required=True, metavar="ID", help="the new dataset's id, such as lab/push-v0")
    collecting.add_argument(
        "--noise", type=float, default=0.0, help="deviation on actions scaled to [-1, 1], or share of random choices"
    )

    exporting = add("export", _export)
    exporting.add_argument("run", metavar="RUN", help=_ABOUT_RUN)
    _add_which(exporting)
    exporting.add_argument("--output", required=True, metavar="FILE", help="an .onnx")
    exporting.add_argument("--float32", action="store_true", help="use no other type, for small runtimes")
    exporting.add_argument("--network-only", action="store_true", help="leave out stages, such as a planner")
    return parser


def _add_training(parser: argparse.ArgumentParser, algo: str | None) -> None:
    parser.usage = "%(prog)s ENV [--SETTING VALUE ...]"
    parser.description = f"{parser.description} {_ABOUT_SETTINGS}"
    parser.add_argument("env", nargs="?", metavar="ENV", help="An id such as FetchPush-v4, or my_module:MyEnv")
    parser.add_argument("--env", dest="flagged_env", metavar="ENV", help="The same, as a flag")
    parser.add_argument("--config", metavar="FILE", help="Settings in TOML, or a run's run.json; flags override them")
    settings.add_flags(parser, algo)


def _add_study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="logdirs, or folders of them; equal settings are joined")
    parser.add_argument("--metric", help="a key of metrics.jsonl; by default success, or else the return")


def _add_which(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--which", choices=("latest", "best"), default="latest", help="the policy to take")


def _add_episodes(parser: argparse.ArgumentParser, episodes: int | None) -> None:
    usual = episodes or "each goal once, or 100"
    parser.add_argument("--episodes", type=int, default=episodes, help=f"default: {usual}")
    parser.add_argument("--seed", type=int, default=0, help="chooses the episodes")
    parser.add_argument("--env-kwargs", nargs="+", metavar="KEY=VALUE", help="arguments of the env's constructor")
    parser.add_argument("--max-episode-length", type=int, metavar="STEPS", help="the time limit")


def _add_playing(parser: argparse.ArgumentParser, episodes: int | None) -> None:
    _add_which(parser)
    parser.add_argument("--env", help="an id, or my_module:MyEnv; by default the run's")
    parser.add_argument("--backend", help="torch or tf")
    _add_episodes(parser, episodes)


def _episode_options(arguments: Arguments) -> State:
    given = {name: getattr(arguments, name) for name in ("episodes", "seed", "max_episode_length")}
    return given | {"env_kwargs": settings.parse_mapping("env_kwargs", arguments.env_kwargs or [])}


def _training_keywords(arguments: Arguments, varied: dict[str, list[object]]) -> State:
    """Those of `train`, with `env`: the config file's, overridden by the flags."""
    env = arguments.env or arguments.flagged_env
    named = settings.from_flags(arguments) | ({"env": env} if env else {})
    filed = config.read(arguments.config, named.get("algo")) if arguments.config else {}
    if made_in_python(own := filed.get("env_kwargs")) and isinstance(own, dict) and "env_kwargs" in named:
        given = checked("env_kwargs", named["env_kwargs"], Mapping)
        named["env_kwargs"] = with_stored_arguments(filed, given, arguments.config)
    filed = {key: value for key, value in filed.items() if key not in named and key not in varied}
    ask_again(filed, arguments.config)
    is_from_a_run = bool(arguments.config) and config.is_from_a_run(arguments.config)
    chosen = named if is_from_a_run else filed | named
    names = [name for key in ("env", "eval_env", "algo") for name in (chosen.get(key), *varied.get(key, ()))]
    allow_named_modules(names, opens_runs=is_from_a_run or _opens_runs(chosen))
    if is_from_a_run:
        refuse_stored_code(filed, arguments.config)
    return filed | named


def _opens_runs(chosen: State) -> bool:
    sources = [Path(chosen[key]).expanduser() for key in ("dataset", "demonstrations") if chosen.get(key)]
    return (
        "from_checkpoint" in chosen
        or not (chosen.get("env") or chosen.get("dataset"))
        or any(map(is_stored_run, sources))
    )


def _train(arguments: Arguments) -> None:
    """Train an agent, or resume a run."""
    chosen = _training_keywords(arguments, {})
    env = chosen.pop("env", None)
    if not (env or chosen.get("dataset")) and arguments.print_config:
        raise UsageError("--print-config needs an env, a --dataset, or for a stored run, --config RUN/run.json.")
    if not (env or chosen.get("dataset") or chosen.get("logdir")):
        raise UsageError(
            "Name an env before the flags, as in: goalrl train FetchReach-v4 --steps 4000. Or a --dataset."
        )
    if arguments.print_config:
        places = {name: chosen[name] for name in _PLACES if name in chosen}
        print(config.as_toml(hidden(resolve(env, chosen) | places, paths=False)), end="")
        return
    if not chosen.get("logdir"):
        chosen |= {"logdir": (folder := _new_logdir(env or chosen["dataset"])), "logger": _Announcement(folder)}
    run = train(env, **chosen)
    env = run.settings["env"] or run.settings.get("eval_env")
    following = f"goalrl eval {chosen['logdir']}" + f" --env {env or 'ENV'}" * (not env or ":" in env)
    source, unit = (run.settings["dataset"], "updates") if "updates" in run.settings else (env, "steps")
    print(
        f"Trained {run.settings['algo']} on {source} for {run.steps:,} {unit} in {run.seconds:.0f} s. Next: {following}"
    )


def _new_logdir(source: str) -> Path:
    """Its random end keeps apart commands that start together."""
    name = re.sub(r"[^\w-]+", "-", Path(source).name)[:60]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")


class _Announcement:
    """A logger, so that it speaks only once the run has been accepted."""

    def __init__(self, logdir: Path) -> None:
        self._logdir = logdir

    def start(self, step: int) -> None:
        print(f"The run is kept in {self._logdir}. To resume it, add --logdir {self._logdir}", file=sys.stderr)

    def write(self, step: int, metrics: object) -> None: ...

    def close(self) -> None: ...


def _sweep(arguments: Arguments) -> int:
    """Train several seeds of several settings, or finish what is missing."""
    vary = settings.parse_vary(arguments.vary)
    chosen = _training_keywords(arguments, vary)
    if not chosen.get("logdir") or not any(chosen.get(key) or key in vary for key in ("env", "dataset")):
        raise UsageError("Name an env and a folder, as in: goalrl sweep FetchReach-v4 --seeds 5 --logdir study")
    trials = sweep(chosen.pop("env", None), seeds=arguments.seeds, vary=vary, processes=arguments.processes, **chosen)
    failed = sum(trial.error is not None for trial in trials)
    advice = "See each failed run's output.log. The same command tries them again." if failed else ""
    print(f"Finished {len(trials) - failed} of {len(trials)} runs.", advice or f"Next: goalrl table {chosen['logdir']}")
    return int(failed > 0)


def _evaluate(arguments: Arguments) -> None:
    """Measure the policies of runs on fresh episodes."""
    evaluating.report(arguments, _episode_options(arguments))


def _check(arguments: Arguments) -> int:
    """Say what in an env would break hindsight, or what a dataset holds."""
    allow_named_modules(
        [arguments.env], opens_runs=bool(arguments.dataset) and _opens_runs({"dataset": arguments.dataset})
    )
    if arguments.dataset:
        columns, env_kwargs = settings.parse_columns(arguments.columns), _episode_options(arguments)["env_kwargs"]
        print(check_dataset(arguments.dataset, columns, env=arguments.env, env_kwargs=env_kwargs))
        return 0
    if not arguments.env or arguments.columns:
        raise UsageError("Name an env, as in: goalrl check FetchReach-v4. Or a --dataset, with any --columns.")
    report = check_env(arguments.env, **_episode_options(arguments))
    print(report)
    return int(not report.ok)


def _diagnose(arguments: Arguments) -> None:
    """Say why a run does not learn, and what to try."""
    diagnosis = diagnose(arguments.run)
    print(diagnosis)
    diagnosis.draw(output := arguments.output or logdir_of(arguments.run) / "diagnosis.png")
    print(f"Wrote {output}")


def _plot(arguments: Arguments) -> None:
    """Draw the learning curves of runs."""
    options = {name: getattr(arguments, name) for name in ("x", "metric", "band", "title")}
    plot(arguments.runs, arguments.output, **options)
    print(f"Wrote {arguments.output}")


def _table(arguments: Arguments) -> None:
    """List each setting's final success and its steps to a target."""
    print(table(arguments.runs, arguments.output, metric=arguments.metric, target=arguments.target))
    if arguments.output:
        print(f"Wrote {arguments.output}")


def _record(arguments: Arguments) -> None:
    """Film a run's policy."""
    options = {name: getattr(arguments, name) for name in ("env", "which", "backend")}
    record(arguments.run, arguments.output, **options, **_episode_options(arguments))
    print(f"Wrote {arguments.output}")


def _map(arguments: Arguments) -> None:
    """Draw where a run has been, its graph, and its route to a goal."""
    given = {name: words for name in ("goal", "start", "axes") if (words := getattr(arguments, name))}
    draw_map(arguments.run, arguments.output, **{name: settings.parse_list(words) for name, words in given.items()})
    print(f"Wrote {arguments.output}")


def _collect(arguments: Arguments) -> None:
    """Record the episodes of a run's policy as a Minari dataset."""
    options = {name: getattr(arguments, name) for name in ("env", "which", "backend", "noise")}
    steps = collect(arguments.run, arguments.output, **options, **_episode_options(arguments))
    print(f"Wrote {arguments.episodes:,} episodes, {steps:,} steps. Next: goalrl train --dataset {arguments.output}")


def _export(arguments: Arguments) -> None:
    """Write a run's policy as an ONNX file."""
    options = {name: getattr(arguments, name) for name in ("which", "float32", "network_only")}
    export(arguments.run, arguments.output, **options)
    print(f"Wrote {arguments.output}")
