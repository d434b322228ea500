"""Keeping batches of a stream in memory: all of them if they fit, or a fair sample."""

import heapq
import random

from yearning._runtime.data.batches import Batch, size_in_bytes


class Reservoir:
    def __init__(self, *, rows: int | None, most_bytes: int) -> None:
        """With `rows`, hold a random sample of about that many examples. Without, hold all or nothing."""
        self.bytes = 0
        self._wanted, self._most_bytes = rows, most_bytes
        self._rows = 0
        self._has_overflowed = False
        self._generator = random.Random(0)
        self._heap: list[tuple[float, int, Batch, int]] = []

    def offer(self, position: int, batch: Batch) -> None:
        if self._has_overflowed:
            return
        size = size_in_bytes(batch.data)
        heapq.heappush(self._heap, (self._generator.random(), position, batch, size))
        self._rows, self.bytes = self._rows + batch.rows, self.bytes + size
        if self._wanted is None:
            if self.bytes > self._most_bytes:
                self._has_overflowed, self._heap, self.bytes = True, [], 0
            return
        while len(self._heap) > 1 and (
            self._rows - self._heap[0][2].rows >= self._wanted or self.bytes > self._most_bytes
        ):
            _, _, dropped, size = heapq.heappop(self._heap)
            self._rows, self.bytes = self._rows - dropped.rows, self.bytes - size

    def by_position(self) -> dict[int, Batch] | None:
        """The batches in stream order, keyed by the position of their first example. None if they overflowed."""
        entries = sorted(self._heap, key=lambda entry: entry[1])
        return None if self._has_overflowed else {position: batch for _, position, batch, _ in entries}
