"""Worker processes on this machine. A worker that dies fails only the job that it had."""

import contextlib
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
import torch

from yearning.sweeps import shipping
from yearning.sweeps.jobs import Habits, Job, Message, Work, attempt


def run_in_processes(
    work: Work, jobs: Sequence[Job], devices: Sequence[torch.device], threads: int, *, fork: bool
) -> Generator[tuple[Job, Message]]:
    """A worker for each entry of `devices`. Closing the generator ends them all."""
    with contextlib.ExitStack() as undo:
        load: Callable[[], Work] = partial(_forked, work)
        if fork:
            context: Any = multiprocessing.get_context("fork")
        else:
            from loky.backend import get_context  # unlike Python's own spawning, it doesn't run the script again

            context = get_context("loky")
            path = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="yearning-")), "work")
            load = partial(shipping.open_file, path, shipping.Parcel.of(work).write(path))

        waiting, idle_devices = deque(jobs), list(devices)
        workers: list[_Worker] = []
        undo.callback(_kill_all, workers)
        while waiting or workers:
            while waiting and idle_devices:
                workers.append(_Worker(context, load, idle_devices.pop(0), Habits.of(threads)))
                workers[-1].start(waiting.popleft())
            # A dead worker's own children may hold its pipe open, so look at it now and then.
            wait([worker.pipe for worker in workers], timeout=1)
            for worker in list(workers):
                if (message := worker.poll()) is None:
                    continue
                yield worker.job, message
                if message.is_last and waiting and message.failure is None:
                    worker.give(waiting.popleft())
                elif message.is_last:  # a failure may have left the process, or its GPU, in any state
                    worker.kill()
                    workers.remove(worker)
                    idle_devices.append(worker.device)


class _Worker:
    job: Job

    def __init__(self, context: Any, load: Callable[[], Work], device: torch.device, habits: Habits) -> None:
        self.device = device
        self.pipe, self._its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._its_end, load, device, habits, os.getpid()))

    def start(self, job: Job) -> None:
        # From a new thread: a child of a thread that has used OpenMP hangs in its first parallel region.
        with ThreadPoolExecutor(1) as starter:
            starter.submit(self._process.start).result()
        self._its_end.close()
        self.give(job)

    def give(self, job: Job) -> None:
        self.job = job
        with contextlib.suppress(OSError):  # `poll` will find it dead
            self.pipe.send(job)

    def poll(self) -> Message | None:
        is_alive = self._process.is_alive()
        try:
            if self.pipe.poll():
                return Message.from_json(self.pipe.recv_bytes())
        except EOFError, OSError:
            self._process.join(1)
            is_alive = False
        if is_alive:
            return None
        code = self._process.exitcode
        hint = " If it ran out of memory, lower `workers`." if code == -9 else ""
        return Message(failure=f"Its worker process died, with exit code {code}.{hint}")

    def kill(self) -> None:
        if self._process.pid is not None:
            _kill_family(self._process.pid)
            self._process.join()
        self.pipe.close()


def _kill_all(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        worker.kill()


def _serve(pipe: Any, load: Callable[[], Work], device: torch.device, habits: Habits, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    gc.freeze()  # collecting would walk, and so copy, every object that a fork shares
    habits.adopt()
    work: Work | None = None

    def load_and_work(*arguments: Any) -> dict[str, Any]:
        nonlocal work
        work = work or load()
        return work(*arguments)

    def send(message: Message) -> None:
        pipe.send_bytes(message.to_json().encode())

    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            send(attempt(load_and_work, pipe.recv(), device, send))


def _forked(work: Work) -> Work:
    """Give this process its own place in each open file, or workers that seek in a dataset's file would race."""
    for file in psutil.Process().open_files():
        with contextlib.suppress(OSError):
            is_readable = file.mode != "w" and file.mode != "a"
            own = os.open(file.path if is_readable else os.devnull, file.flags & (os.O_RDWR | os.O_WRONLY))
            os.lseek(own, file.position, os.SEEK_SET)
            if file.fd > 2:
                os.dup2(own, file.fd)
            os.close(own)
    return work


def _die_with(parent: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    _kill_family(os.getpid())


def _kill_family(pid: int) -> None:
    """A worker and its loaders' workers."""
    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        for process in (*worker.children(recursive=True), worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
