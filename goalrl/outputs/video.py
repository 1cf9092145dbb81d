"""A film of a policy at work."""

import ctypes.util
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from goalrl.envs.instances.making import make_env
from goalrl.envs.whole_states import with_goals_for
from goalrl.errors import UsageError, require
from goalrl.evaluation.episodes import Acting, episode_seeds, play
from goalrl.evaluation.evaluation import as_policy
from goalrl.outputs.outputs import check_output, drafting
from goalrl.stored.storage import PathLike
from goalrl.training.loading import load_policy
from goalrl.training.trust import stored_env

_LEAST_SIDE = 256
"""Smaller frames are enlarged until their longer side has this many pixels."""
_USUAL_FPS, _MOST_GIF_FPS = 30, 50
"""Browsers slow down a GIF that asks for more."""
_HEADLESS_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}
"""By their value of MUJOCO_GL. OSMesa comes first, since EGL is often installed with no driver behind it."""
_HEADLESS_ADVICE = "Without a display, MuJoCo needs OSMesa (apt install libosmesa6), or a GPU and MUJOCO_GL=egl."


def _check_film(output: PathLike) -> Path:
    """Refuse a file that cannot be written, or whose encoder is not installed."""
    path = check_output(output, (".gif", ".mp4"))
    require("imageio", "video")
    if path.suffix.lower() == ".mp4":
        require("imageio_ffmpeg", "video")
    return path


def record(
    source: PathLike | Acting | Callable[[Any], object],
    output: PathLike,
    *,
    env: object = None,
    which: str = "latest",
    backend: str | None = None,
    episodes: int = 3,
    seed: int = 0,
    env_kwargs: Mapping[str, object] | None = None,
    max_episode_length: int | None = None,
) -> None:
    """Film, as a `.gif` or an `.mp4`, the episodes that `evaluate` plays with this seed.

    `source` is a run's logdir, whose `which` policy plays on the run's env unless `env` is given. Or it is a policy
    or any function from observation to action, which needs `env`.
    """
    path, seeds = _check_film(output), episode_seeds(seed, episodes)
    _choose_renderer()
    if isinstance(source, str | os.PathLike):
        env, env_kwargs, max_episode_length = stored_env(source, env, env_kwargs, max_episode_length)
        policy = load_policy(source, backend=backend, which=which)
    elif env is None:
        raise UsageError("Only a run knows its env. To film a policy, pass env too.")
    else:
        policy = source
    _load_renderer()
    made = with_goals_for(policy, _make_filmable(env, env_kwargs, max_episode_length))
    with _closing(made) if isinstance(env, str) or callable(env) else nullcontext(), drafting(path) as draft:
        acting = as_policy(policy, made)
        _try_rendering(made)
        _write(draft, map(_enlarge, _frames(acting, made, seeds)), made.metadata.get("render_fps") or _USUAL_FPS)


def _lacks_renderer() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))


def _choose_renderer() -> None:
    """MuJoCo reads MUJOCO_GL when it is imported, which making the env does."""
    for name, library in _HEADLESS_LIBRARIES.items():
        if _lacks_renderer() and ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = name


def _load_renderer() -> None:
    """OSMesa draws with LLVM, and crashes on the copy that TensorFlow 2.20 and 2.21 put before all later libraries.

    So it is told to prefer its own symbols. It cannot come first: OpenGL would put its LLVM before TensorFlow's.
    """
    if os.environ.get("MUJOCO_GL") == "osmesa" and "tensorflow" in sys.modules and hasattr(os, "RTLD_DEEPBIND"):
        with suppress(OSError):  # Rendering will say what is missing.
            ctypes.CDLL(ctypes.util.find_library("OSMesa"), os.RTLD_DEEPBIND)


def _make_filmable(env: object, env_kwargs: Mapping[str, object] | None, length: int | None) -> gymnasium.Env:
    advice = 'It must take render_mode="rgb_array", and give pictures from render().'
    try:
        made = make_env(env, env_kwargs=env_kwargs, max_episode_length=length, render_mode="rgb_array")
    except UsageError as error:
        if "render_mode" not in str(error):
            raise
        raise UsageError(f"The env cannot be filmed. {advice} {error}") from error
    if made.render_mode != "rgb_array":
        if isinstance(env, str) or callable(env):
            made.close()
        raise UsageError(f"The env cannot be filmed. {advice}")
    return made


def _mujoco_parts(env: gymnasium.Env) -> list[object]:
    """The env, or the envs that it is built around as a maze is, if MuJoCo draws them."""
    return [part for part in (env.unwrapped, *vars(env.unwrapped).values()) if hasattr(part, "mujoco_renderer")]


@contextmanager
def _closing(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    try:
        yield env
    finally:
        env.close()
        for part in _mujoco_parts(env):  # A renderer that lives until the interpreter exits prints a traceback then.
            vars(part)["mujoco_renderer"] = None


def _try_rendering(env: gymnasium.Env) -> None:
    is_mujoco = bool(_mujoco_parts(env))
    if is_mujoco and _lacks_renderer():  # It would end the process rather than raise.
        raise UsageError(f"The env cannot be filmed here. {_HEADLESS_ADVICE}")
    env.reset(seed=0)
    try:
        frame = env.render()
    except Exception as error:
        raise UsageError(f"The env failed to render: {error!r}. {_HEADLESS_ADVICE * is_mujoco}".strip()) from error
    if not isinstance(frame, np.ndarray) or frame.shape[2:] != (3,) or frame.dtype != np.uint8:
        raise UsageError(f"The env's render() must give a uint8 array [height, width, 3], not {frame!r:.60}.")


def _write(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    options: dict[str, object] = {"fps": fps, "macro_block_size": 2, "quality": 8, "ffmpeg_log_level": "error"}
    if path.suffix == ".gif":
        options = {"duration": 1000 / min(fps, _MOST_GIF_FPS), "loop": 0}
    with require("imageio.v2", "video").get_writer(path, **options) as writer:
        for frame in frames:
            writer.append_data(frame)


def _frames(policy: Acting, env: gymnasium.Env, seeds: Sequence[int]) -> Iterator[np.ndarray]:
    """The picture after each reset and each step."""
    collecting: Any = gymnasium.wrappers.RenderCollection(env)
    for seed in seeds:
        for _ in play(policy, collecting, seed):
            yield from collecting.render()


def _enlarge(frame: np.ndarray) -> np.ndarray:
    """Whole pixels are repeated, so edges stay sharp. H.264 needs even sides."""
    factor = math.ceil(_LEAST_SIDE / max(frame.shape[:2]))
    frame = frame.repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), mode="edge")
