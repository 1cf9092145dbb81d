"""Threads that run programs beside Python, without ever needing the interpreter lock.

A worker sleeps until a program is posted. Whoever wants the result joins in, and takes the lanes that nobody has begun.
So a worker that gets no core holds nothing up.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from goalrl.fused.assembler import Assembler, Index, Whole, kernel
from goalrl.fused.program import Program

_MOST_THREADS = 8
_LINE = 64
_FOREVER = 2**62
_SPINNING, _ASLEEP, _BUSY = range(3)
_SPINS_BEFORE_SLEEP = 8000


def usual_threads() -> int:
    """As many as this process has cores, or as OMP_NUM_THREADS asks of all numerical libraries."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(asked) if asked.isdecimal() else _MOST_THREADS))


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _pointer(code: Assembler, address: Index) -> str:
    return code.emit(f"inttoptr i64 {address} to ptr")


def _read(code: Assembler, address: Index) -> Whole:
    return code.whole(f"load atomic i64, ptr {_pointer(code, address)} seq_cst, align 8")


def _change(code: Assembler, how: str, address: Index, value: Index) -> Whole:
    """Gives what stood there before."""
    return code.whole(f"atomicrmw {how} ptr {_pointer(code, address)}, i64 {value} seq_cst")


def _yield_core(code: Assembler) -> None:
    """Let any other thread that wants this core have it."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    code.do(f"call i32 {_pointer(code, _address(function))}()")


def _work(code: Assembler, program: Whole, own_lane: Index) -> None:
    """Go through the phases of the program's latest run, and come back when that is over or paused."""
    run, lanes = _read(code, program), _read(code, program + 16)
    for number in code.range(0, lambda: _read(code, program + 8)):
        phase = program + (number * (lanes + 1) + 1) * _LINE
        for turn in code.range(0, lanes):
            lane = phase + ((turn + own_lane) % lanes + 1) * _LINE
            for _ in code.only_if(_change(code, "max", lane, run), "slt", run):
                for entry in code.range(_read(code, lane + 8), _read(code, lane + 16), 8):
                    words = _read(code, entry)
                    code.do(f"call void {_pointer(code, _read(code, words))}(ptr {_pointer(code, words + 8)})")
                _change(code, "add", phase, 1)
        for _ in code.until(functools.partial(_read, code, phase), run * lanes):
            _yield_core(code)


@kernel
def _join(code: Assembler) -> None:
    _work(code, code.whole("ptrtoint ptr %in to i64"), 0)


@kernel
def _serve(code: Assembler) -> None:
    """A worker's life. Its mailbox holds its lane, its lock, its state, and the posted program."""
    mailbox = code.whole("ptrtoint ptr %in to i64")
    state = mailbox + 16
    for _ in code.range(0, _FOREVER):
        _change(code, "xchg", state, _SPINNING)
        # The next update is usually due within a millisecond or two, and waking takes a twentieth of that.
        for _ in code.range(0, _SPINS_BEFORE_SLEEP):
            for _ in code.only_if(_read(code, state), "eq", _SPINNING):
                _yield_core(code)
        for _ in code.only_if(_change(code, "max", state, _ASLEEP), "eq", _SPINNING):
            acquire, lock = _pointer(code, _address(ctypes.pythonapi.PyThread_acquire_lock)), _read(code, mailbox + 8)
            code.do(f"call i32 {acquire}(ptr {_pointer(code, lock)}, i32 1)")
        _work(code, _read(code, mailbox + 24), _read(code, mailbox))


@kernel
def _wake(code: Assembler) -> None:
    mailbox = code.whole("ptrtoint ptr %in to i64")
    for _ in code.only_if(_change(code, "xchg", mailbox + 16, _BUSY), "eq", _ASLEEP):
        release, lock = _pointer(code, _address(ctypes.pythonapi.PyThread_release_lock)), _read(code, mailbox + 8)
        code.do(f"call void {release}(ptr {_pointer(code, lock)})")


@kernel
def _begin(code: Assembler) -> None:
    """Count a run. Being atomic, this also shows other cores the inputs that were written before it."""
    _change(code, "add", code.whole("ptrtoint ptr %in to i64"), 1)


@kernel
def _begin_and_join(code: Assembler) -> None:
    program = code.whole("ptrtoint ptr %in to i64")
    _change(code, "add", program, 1)
    _work(code, program, 0)


@functools.cache
def _native(routine: Callable[[], int], *, keeps_lock: bool = False) -> Callable[[int], None]:
    """A kernel as Python can call it. A short one keeps the interpreter lock."""
    return (ctypes.PYFUNCTYPE if keeps_lock else ctypes.CFUNCTYPE)(None, ctypes.c_void_p)(routine())


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address(ctypes.pythonapi.PyThread_allocate_lock))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    _address(ctypes.pythonapi.PyThread_acquire_lock)
)


class _Worker:
    def __init__(self, lane: int) -> None:
        self._lock = _new_lock()
        _acquire(self._lock, 1)
        self._mailbox = np.array([lane, self._lock, _BUSY, 0], np.int64)
        self._address = self._mailbox.ctypes.data
        self._program: Program | None = None
        self._wake = _native(_wake, keeps_lock=True)
        _native(_join)  # If LLVM fails, it must do so before a run has begun.
        # The thread holds this object, so that its memory lasts through the interpreter's clean-up.
        threading.Thread(target=self._serve, args=[_native(_serve)], name="goalrl-thread-pool", daemon=True).start()

    def _serve(self, life: Callable[[int], None]) -> None:
        life(self._address)

    def post(self, program: Program) -> None:
        """A worker that is still busy has had no core to finish on, and is left alone."""
        if self._mailbox[2] != _BUSY:
            self._program, self._mailbox[3] = program, program.address
            self._wake(self._address)


class _Pool:
    def __init__(self) -> None:
        self.workers: list[_Worker] = []
        self.lock = threading.RLock()


_pool = _Pool()
_latest = threading.local()
"""Each thread's last `program`, whose result nobody may have come for after Ctrl-C."""


def run_alone(program: Program) -> None:
    _native(_begin_and_join)(program.address)


def start(program: Program, workers: int, *, paused: bool = False) -> None:
    """Begin a run, on that many other threads. If `paused`, it changes no variable until `resume` or `finish`."""
    _finish_latest()
    with _pool.lock:
        _pool.workers.extend(_Worker(lane + 1) for lane in range(len(_pool.workers), workers))
        _latest.program = program
        try:
            program.allow(writing=not paused)
            _native(_begin, keeps_lock=True)(program.address)
            for worker in _pool.workers[:workers]:
                worker.post(program)
        except BaseException:
            finish(program)
            raise


def resume(program: Program, workers: int) -> None:
    program.allow(writing=True)
    with _pool.lock:
        for worker in _pool.workers[:workers]:
            worker.post(program)


def finish(program: Program) -> None:
    """Does nothing to a run that is over."""
    program.allow(writing=True)
    _native(_join)(program.address)
    if getattr(_latest, "program", None) is program:
        _latest.program = None


def _finish_latest() -> None:
    if program := getattr(_latest, "program", None):
        finish(program)


if hasattr(os, "register_at_fork"):  # The workers stay behind, and would leave the child half an update.
    os.register_at_fork(before=_finish_latest, after_in_child=functools.partial(_Pool.__init__, _pool))
