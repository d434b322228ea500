"""How often the check for overfitting to noise is right, on spoken digits.

Run as `python -m benchmarks.noise_check SPEECH NOISE [SEEDS]`; `examples/spoken_digits.py` says what the folders hold.
Each seed trains a model without noise, as the control, and one for each kind of library.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

import yearning as yn
from benchmarks.timing import silence
from examples.spoken_digits import RATE, SNR_DB, fit
from yearning._runtime.noising import check

HARDEST = ("rain", "waves", "boat")  # for a model trained without noise


def libraries(recordings, seed):
    """By kind: the clips to train with, and the unseen ones."""
    generator = np.random.default_rng(seed)
    clips = [recording.read(0, recording.frames) for recording in recordings]
    is_hard = [any(name in recording.name for name in HARDEST) for recording in recordings]
    mixed = [clips[place] for place in generator.permutation(len(clips))]
    start = generator.integers(len(mixed[3]) - RATE)
    return {
        "one second of one recording": ([mixed[3][start : start + RATE]], mixed[:3]),
        "8 recordings, 3 others unseen": (mixed[3:], mixed[:3]),
        "8 recordings, the 3 hardest unseen": [
            [clip for clip, hard in zip(clips, is_hard, strict=True) if hard == side] for side in (False, True)
        ],
    }


def without_the_control(experiment, *arguments, judge=check.judge):
    """Both verdicts from one set of evaluations."""
    trials = {name: item for name, item in experiment.trials.items() if not name.startswith("control")}
    ALONE.append(judge(replace(experiment, trials=trials), *arguments).verdict)
    return judge(experiment, *arguments)


ALONE = []

if __name__ == "__main__":
    silence()
    speech, folder, seeds = *sys.argv[1:3], int(sys.argv[3]) if sys.argv[3:] else 10
    recordings = yn.noise.Background(folder, sample_rate=RATE, snr_db=SNR_DB).recordings
    check.judge = without_the_control
    found = {}
    for seed in range(200, 200 + seeds):
        clean = fit(speech, seed)
        for kind, (seen, unseen) in libraries(recordings, seed).items():
            noise = yn.noise.Background(seen, sample_rate=RATE, snr_db=SNR_DB)
            fit(
                speech,
                seed,
                callback := yn.NoiseAugmentation(noise, lengths=1, unseen=unseen, control=clean, verbose=False),
            )
            result = callback.result
            errors = [result.errors[name].value for name in ("seen", "unseen", "control_unseen")]
            found.setdefault(kind, []).append((ALONE[-1], result.verdict, errors))
            print(
                seed, kind, found[kind][-1], *(f"{name} {item:.1f}" for name, item in result.excess.items()), flush=True
            )
    for kind, runs in found.items():
        alone, controlled, errors = zip(*runs, strict=True)
        seen, unseen, clean = np.mean(errors, 0)
        print(f"\n{kind}: seen {seen:.1%}, unseen {unseen:.1%}; trained without noise, unseen {clean:.1%}")
        print(f"  by default: {dict(Counter(alone))}\n  with control=: {dict(Counter(controlled))}")
