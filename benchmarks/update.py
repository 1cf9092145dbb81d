"""Where the time of a step and of its update goes, and each kind of network on the fast path and off it."""

import argparse
import collections
import contextlib
import ctypes
import functools
import time
from collections.abc import Callable
from statistics import median
from unittest import mock

import numpy as np

import goalrl
from benchmarks.common import BACKENDS, in_processes, write
from goalrl.agents.core.off_policy import Algorithm
from goalrl.fused import assembler, thread_pool
from goalrl.fused.program import Program
from goalrl.run.local_driver import LocalDriver
from goalrl.run.sampling import Sampler
from goalrl.run.trainer import Trainer

QUIET = {"eval_every": None, "progress": False, "warmup_steps": 300}
_WIDE = {"env": "FetchPush-v4", "algo": "sac", "hidden_sizes": (256,) * 3}
_IMAGES = {"env": "goalrl/PointReach-v0", "env_kwargs": {"images": True, "image_size": 64}, "batch_size": 64}
NETWORKS = {
    "dense": {"env": "FetchPush-v4"},
    "wide": _WIDE | {"precision": "float32"},
    "wide, bfloat16": _WIDE | {"precision": "bfloat16"},
    "discrete": {"env": "goalrl/BitFlip-v0"},
    "recurrent": {"env": "goalrl/MirrorReach-v0", "algo": "recurrent_td3"},
    "shared encoder": _IMAGES,
    "separate encoders": _IMAGES | {"vision": "separate"},
}
PARTS = {
    "env": (LocalDriver, "advance"),
    "acting": (LocalDriver, "act"),
    "storing": (Trainer, "add"),
    "sampling": (Sampler, "next"),
    "preparing": (Algorithm, "prepare_update"),
}
SETTLED, STEPS = 500, 1500


@assembler.kernel
def _count_cycles(code: assembler.Assembler) -> None:
    """Run a program's calls in turn, and write down how long each takes."""
    calls, count, cycles = code.argument(), code.argument(), code.argument()
    pointer, read = functools.partial(thread_pool._pointer, code), functools.partial(thread_pool._read, code)
    for number in code.range(0, count):
        words, start = read(calls + number * 8), code.whole(code.call("i64", "llvm.readcyclecounter"))
        code.do(f"call void {pointer(read(words))}(ptr {pointer(words + 8)})")
        spent = code.whole(code.call("i64", "llvm.readcyclecounter")) - start
        code.do(f"store i64 {spent}, ptr {pointer(cycles + number * 8)}")


def kernel_cycles(program: Program, names: dict[int, str]) -> collections.Counter[str]:
    count = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_count_cycles())
    rounds, totals = np.zeros((50, len(program._calls)), np.int64), collections.Counter[str]()
    for cycles in rounds:
        arguments = np.array([program._calls.ctypes.data, len(cycles), cycles.ctypes.data])
        count(arguments.ctypes.data)
    for call, cycles in zip(program._calls.tolist(), np.median(rounds, axis=0), strict=True):
        totals[names[ctypes.c_int64.from_address(call).value]] += cycles
    return totals


def profile() -> dict[str, dict[str, float]]:
    """A default step on FetchPush-v4 with one thread: its parts in ms, and each kernel's share of the update's."""
    spent, marks, names, updates = collections.Counter[str](), {}, {}, set[Program]()
    compile_kernel, run_alone = assembler._compile, thread_pool.run_alone

    def timed(part: str, function: Callable) -> Callable:
        def call(*arguments):
            start = time.thread_time()
            result = function(*arguments)
            spent[part] += time.thread_time() - start
            return result

        return call

    def compile_and_name(code: assembler.Assembler, title: str) -> int:
        names[address := compile_kernel(code, title)] = title
        return address

    def run(program: Program) -> None:
        if is_update := program.cost > 10**7:
            updates.add(program)
        (timed("kernels", run_alone) if is_update else run_alone)(program)

    def note(state: goalrl.run.LoopState) -> None:
        if state.steps in (SETTLED, STEPS):
            marks[state.steps] = {**spent, "step": time.thread_time()}

    patches = [(owner, name, timed(part, getattr(owner, name))) for part, (owner, name) in PARTS.items()]
    with contextlib.ExitStack() as stack:
        for patch in (*patches, (assembler, "_compile", compile_and_name), (thread_pool, "run_alone", run)):
            stack.enter_context(mock.patch.object(*patch))
        goalrl.train("FetchPush-v4", steps=STEPS, threads=1, callback=note, **QUIET)
    parts = {part: 1000 * (end - marks[SETTLED][part]) / (STEPS - SETTLED) for part, end in marks[STEPS].items()}
    parts["other"] = 2 * parts["step"] - sum(parts.values())
    cycles = sum((kernel_cycles(program, names) for program in updates), collections.Counter[str]())
    return {
        "step_ms": {part: round(ms, 2) for part, ms in parts.items()},
        "kernel_shares": {name: round(each / cycles.total(), 3) for name, each in cycles.most_common()},
    }


def update_ms(backend: str, threads: int, settings: dict[str, object]) -> dict[str, float]:
    """The two paths take turns. On one thread the clock is the process's own, so other work counts for less."""
    runs = {
        path: goalrl.train(backend=backend, threads=threads, steps=304, fused=fused, **QUIET, **settings)
        for path, fused in (("on", True), ("off", False))
    }
    clock, rounds = time.process_time if threads == 1 else time.perf_counter, collections.defaultdict(list)
    batch = runs["on"].replay.sample(runs["on"].agent.settings.batch_size)
    for _ in range(5):
        for path, run in runs.items():
            start = clock()
            for _ in range(4):
                run.agent.train(None, batch)
            rounds[path].append(250 * (clock() - start))
    return {path: round(median(each), 2) for path, each in rounds.items()}


def compare_paths(backend: str, threads: int) -> dict[str, dict[str, float]]:
    return {name: update_ms(backend, threads, settings) for name, settings in NETWORKS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="for the two paths")
    threads = parser.parse_args().threads
    results = in_processes([profile, *(functools.partial(compare_paths, backend, threads) for backend in BACKENDS)])
    write("update", results[0] | dict(zip(BACKENDS, results[1:], strict=True)), threads=threads)


if __name__ == "__main__":
    main()
