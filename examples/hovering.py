"""A learned controller hovers worse than a pilot. Is it the simulator, the learning algorithm or the reward?

The reward has a planted fault: it charges so much for thrust that drifting away pays.
The "pilot" is a controller with well-chosen gains.
"""

import numpy as np
from scipy import optimize

import yearning as yn

PILOT = (4.0, 3.0)


def fly(gains, seed, wind=0.3, episodes=40):
    """(episodes, steps, 2): the distance from the spot, and the thrust."""
    generator, steps = np.random.default_rng(seed), []
    place, speed = generator.normal(size=episodes), np.zeros(episodes)
    for _ in range(60):
        thrust = np.clip(-gains[0] * place - gains[1] * speed, -5, 5)
        speed = speed + 0.1 * (thrust + generator.normal(0, wind, episodes))
        place = place + 0.1 * speed
        steps.append(np.c_[place, thrust])
    return np.stack(steps, 1)


def reward(flights):
    return -(flights[..., 0] ** 2 + 100 * flights[..., 1] ** 2).mean(1)


def steadiness(flights):
    return -np.abs(flights[..., 0]).mean(1)


if __name__ == "__main__":
    policy = optimize.minimize(lambda gains: -reward(fly(gains, 0)).mean(), [1.0, 1.0], method="Nelder-Mead").x
    real = {"seed": 1, "wind": 0.35, "episodes": 200}
    diagnosis = yn.verify_objective(
        reward,
        found=fly(policy, **real),
        reference=fly(PILOT, **real),
        simulated=fly(policy, seed=2, episodes=200),
        performance=steadiness,
        maximize=True,
        paired=True,
    )
    print(diagnosis)
