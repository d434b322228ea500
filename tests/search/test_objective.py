import numpy as np
import pytest
from scipy import stats

import yearning as yn


@pytest.mark.parametrize(
    ("found", "reference", "maximize", "verdict"),
    [
        (1, 2, True, "optimizer"),
        (1, 2, False, "objective"),
        (2, 1, False, "optimizer"),
        (0.3, 0.1 + 0.2, True, "objective"),
        (1e7 + 9, 1e7, False, "optimizer"),
        (-np.inf, 0, True, "optimizer"),
    ],
)
def test_two_learners(found, reference, maximize, verdict):
    assert yn.verify_objective(float, found=found, reference=reference, maximize=maximize).verdict == verdict


def test_the_intervals_over_episodes_are_welchs_or_students():
    ours, theirs = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 12))
    for paired, test in (
        (False, stats.ttest_ind(theirs, ours, equal_var=False)),
        (True, stats.ttest_rel(theirs, ours)),
    ):
        result = yn.verify_objective(float, found=ours, reference=theirs, maximize=True, episodes=True, paired=paired)
        assert result.advantage.bounds == pytest.approx(tuple(test.confidence_interval()))


def episodes(seed, reward, performance, count=30):
    return np.random.default_rng(seed).normal([reward, performance], 1, (count, 2))


@pytest.mark.parametrize(
    ("simulated", "real", "verdict"),
    [
        ((9, 9), (2, 2), "simulator"),
        ((2, 2), (2, 2), "algorithm"),
        ((20, 2), (20, 2), "reward"),
        ((9, 2), (9, 2), "cant_tell"),
        ((9, 9), (9, 9), "cant_tell"),
    ],
)
def test_a_policy_against_a_person(simulated, real, verdict):
    sets = {"found": episodes(0, *real), "reference": episodes(1, 9, 9), "simulated": episodes(2, *simulated)}
    result = yn.verify_objective(lambda rows: rows[:, 0], performance=lambda rows: rows[:, 1], maximize=True, **sets)
    assert result.verdict == verdict
    assert verdict in str(result) or "Can't tell" in str(result)


@pytest.mark.parametrize("human_episodes", [1, 4])
def test_equal_returns_are_seldom_blamed_on_anything(human_episodes):
    generator = np.random.default_rng(0)
    sets = (
        {"found": generator.normal(size=20), "reference": generator.normal(size=human_episodes)} for _ in range(1_000)
    )
    verdicts = [yn.verify_objective(float, **each, maximize=True, episodes=True).verdict for each in sets]
    assert max(verdicts.count("algorithm"), verdicts.count("reward")) <= 40


def test_losses_for_each_example_are_averaged_and_one_episode_each_settles_nothing():
    assert (
        yn.verify_objective(lambda w: (np.arange(9) - w) ** 2, found=4.1, reference=4, maximize=False).verdict
        == "optimizer"
    )
    assert yn.verify_objective(float, found=[1], reference=[2], maximize=True, episodes=True).verdict == "cant_tell"


def test_bad_input():
    with pytest.raises(ValueError, match=r"For `reference`.*NaN"):
        yn.verify_objective(float, found=1, reference=np.nan, maximize=True)
    with pytest.raises(ValueError, match="needs `performance=`"):
        yn.verify_objective(float, found=1, reference=2, simulated=3, maximize=True)
