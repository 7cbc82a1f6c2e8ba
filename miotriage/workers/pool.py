"""Slots of worker processes, one per device, served by a single thread.

A `JobCoroutine` holds one slot from start to end. It yields requests, is sent each response (or a `WorkerExit`), and
returns its result. It yields None for the next response of a stream, and a `PartialResult` for an earlier result.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from miotriage.workers.children import kill_group
from miotriage.workers.fork_server import ForkServer
from miotriage.workers.local import WorkerExit, WorkerProcess, receive_responses
from miotriage.workers.protocol import Request


class PartialResult(NamedTuple):
    result: Any


type JobCoroutine[T] = Generator[Request[Any] | PartialResult | None, Any, T]


class WorkerClient(Protocol):
    """The parent's handle on a worker process, on this machine or behind a Ray actor."""

    name: str
    trial_count: int  # trials begun in it
    alive: bool
    busy: bool  # a response is outstanding
    device_model: str | None  # set where it may differ from the run header's

    def send_request(self, request: Request[Any]) -> None: ...

    def stop_worker(self) -> object: ...


class WorkerSlot:
    def __init__(self, device: int) -> None:
        self.device = device
        self.process: WorkerClient | None = None
        self.retired: str | None = None  # why its device is no longer used
        self.running: tuple[JobCoroutine[Any], deque[Any]] | None = None  # a coroutine and its result queue

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.alive

    @property
    def busy(self) -> bool:
        return self.process is not None and self.process.busy

    def reset_worker(self) -> None:
        """Makes the next trial the first in its process."""
        if self.process and self.process.trial_count:
            self.stop_worker()

    def stop_worker(self) -> None:
        if self.process and self.process.alive:
            self.process.stop_worker()


class Pool(ABC):
    def __init__(self) -> None:
        self.slots: list[WorkerSlot] = []
        self._broken: set[int] = set()

    @abstractmethod
    def create_worker(self, device: int) -> WorkerClient: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _receive_responses(self, workers: dict[WorkerSlot, Any]) -> Iterator[tuple[WorkerSlot, Any]]: ...

    def wait_for_device(self) -> bool:
        """Adds the slot of a device that is still being opened. Returns False if there is none."""
        return False

    def add_slots(self, slot_count: int) -> None:
        self.slots += [WorkerSlot(index) for index in range(len(self.slots), slot_count)]

    def retire_slot(self, slot: WorkerSlot, reason: str) -> None:
        """Stops using the slot's device. Its coroutine finishes on another device, if one still works."""
        slot.stop_worker()
        self._broken.add(slot.device)
        for user in self.slots:
            if user.device == slot.device:  # a retired slot shares a device
                user.retired = reason

    def assign_device(self, slot: WorkerSlot) -> bool:
        """Moves a slot whose device is broken to a working one. Returns False if none is left."""
        if slot.device in self._broken:
            if len(self._broken) == len(self.slots) and not self.wait_for_device():
                return False
            slot.device = min(set(range(len(self.slots))) - self._broken)
        return True

    def run_coroutines[T](
        self, factories: Iterable[Callable[[WorkerSlot], JobCoroutine[T]]], *, max_slots: int | None = None
    ) -> Iterator[T]:
        """Yields each result as it finishes, from at most `max_slots` at once. Calls may be nested."""
        pending, finished = iter(factories), deque[T]()
        try:
            while True:
                while finished:
                    yield finished.popleft()
                usable = [slot for slot in self.slots if not slot.retired] or self.slots[:1]
                free_slot = next((slot for slot in usable[:max_slots] if not slot.running), None)
                if free_slot and (factory := next(pending, None)):
                    while free_slot.running:  # producing the next factory may have started other coroutines
                        self._wait_for_responses()
                    free_slot.running = factory(free_slot), finished
                    self._resume_coroutine(free_slot, None)
                elif not free_slot or any(slot.running and slot.running[1] is finished for slot in self.slots):
                    self._wait_for_responses()
                elif not finished:
                    return
        finally:  # after an interrupt, or a later coroutine would receive the outstanding responses
            for slot in self.slots:
                if slot.running and slot.running[1] is finished:
                    slot.running = None
                if slot.busy and not slot.running:
                    slot.stop_worker()

    def _wait_for_responses(self) -> None:
        workers = {slot: slot.process for slot in self.slots if slot.running and slot.process}
        for slot, response in self._receive_responses(workers):
            self._resume_coroutine(slot, response)

    def _resume_coroutine(self, slot: WorkerSlot, response: Any | WorkerExit) -> None:
        assert slot.running
        coroutine, finished = slot.running
        running, slot.running = slot.running, None
        try:
            step = coroutine.send(response)
            while isinstance(step, PartialResult):
                finished.append(step.result)
                step = next(coroutine)
        except StopIteration as end:
            finished.append(end.value)
            if slot.retired:
                slot.stop_worker()
        else:
            assert slot.process
            assert slot.busy == (step is None), "a response would be attributed to another request"
            if step is not None:
                slot.process.send_request(step)
            slot.running = running


class LocalPool(Pool):
    def __init__(self, server: ForkServer) -> None:
        super().__init__()
        self._server = server
        self.add_slots(1)

    def create_worker(self, device: int) -> WorkerProcess:
        return WorkerProcess(self._server)

    def close(self) -> None:
        for slot in self.slots:
            if isinstance(slot.process, WorkerProcess) and slot.process.alive:
                kill_group(slot.process.pid)
                slot.process.close()
        self._server.close()

    def _receive_responses(self, workers: dict[WorkerSlot, Any]) -> Iterator[tuple[WorkerSlot, Any]]:
        return receive_responses(workers)
