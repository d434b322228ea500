"""`find_slices`: how often it finds a planted slice, how often it invents one, and its speed beside sliceline's."""

import sys
import time
import tracemalloc

import numpy as np
import pyarrow

import yearning as yn
from benchmarks.timing import medians

RUNS = 200


def table(generator, rows, columns, *, mixed):
    """Categories of 2 to 12 values. If `mixed`, every other column is a number instead."""
    return {
        f"c{n}": generator.normal(size=rows) if mixed and n % 2 else generator.integers(2 + 5 * n % 11, size=rows)
        for n in range(columns)
    }


def planted(generator, rows, columns, error, *, mixed):
    """A slice of 2% has this error, and the rest 10%."""
    metadata = table(generator, rows, columns, mixed=mixed)
    metadata["c0"] = generator.integers(5, size=rows)
    metadata["c1"] = generator.normal(size=rows) if mixed else generator.integers(10, size=rows)
    inside = (metadata["c0"] == 3) & (metadata["c1"] > 1.2816 if mixed else metadata["c1"] == 7)
    return generator.random(rows) < np.where(inside, error, 0.1), metadata, inside


def is_first(result, inside):
    found = np.isin(np.arange(len(inside)), result.slices[0].indices if result.slices else [])
    return (found & inside).sum() >= 0.8 * (found | inside).sum()


def accuracy():
    for mixed in (False, True):
        for error in (0.25, 0.3, 0.5):
            cases = (planted(np.random.default_rng(seed), 20_000, 10, error, mixed=mixed) for seed in range(RUNS))
            hits = np.mean([is_first(yn.find_slices(errors, metadata), inside) for errors, metadata, inside in cases])
            print(f"mixed={mixed}, slice error {error:.0%}: first in {hits:.1%}")
    kinds = {
        "right or wrong": lambda generator, rows: generator.random(rows) < 0.1,
        "heavy-tailed losses": lambda generator, rows: generator.standard_t(3, rows) ** 2,
    }
    for kind, draw in kinds.items():
        for rows in (500, 20_000):
            generators = map(np.random.default_rng, range(2 * RUNS))
            results = (yn.find_slices(draw(item, rows), table(item, rows, 10, mixed=True)) for item in generators)
            print(f"{kind}, {rows:,} rows: a false slice in {np.mean([bool(item.slices) for item in results]):.1%}")


def speed():
    from sliceline.slicefinder import Slicefinder

    for rows, columns, depth in ((2_000, 6, 2), (20_000, 10, 2), (20_000, 10, 3), (200_000, 20, 2)):
        errors, metadata, _ = planted(np.random.default_rng(0), rows, columns, 0.4, mixed=False)
        matrix, peer = np.column_stack(list(metadata.values())), Slicefinder(0.95, 10, depth, verbose=False)
        seconds = medians(
            {
                "yearning": lambda: yn.find_slices(errors, metadata, depth=depth),  # noqa: B023
                "sliceline": lambda: peer.fit(matrix, errors.astype(float)),  # noqa: B023
            },
            rounds=3,
        )
        ours, theirs = seconds.values()
        print(f"{rows:,} x {columns}, depth {depth}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f}x")


def memory():
    errors, metadata, inside = planted(np.random.default_rng(0), 1_000_000, 20, 0.3, mixed=True)
    start = time.perf_counter()
    assert is_first(yn.find_slices(errors, metadata), inside)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    yn.find_slices(errors, metadata)
    peak = tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory()
    print(f"1,000,000 x 20: {seconds:.1f} s, {peak / 2**20:.0f} MB extra")


if __name__ == "__main__":
    for part in (memory, speed, accuracy):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
