"""Noise for batches of audio, images, features and text. It knows nothing of Lightning.

Each kind is called as `noise(batch, *, generator, lengths=None)`. It draws from `generator` alone, gives every example
noise of its own, and returns a new batch of the same shape, type and device. A pair of numbers in place of a
strength is a range, from which each example gets its own value.
"""

from yearning.noise._base import Noise
from yearning.noise.background import Background
from yearning.noise.colored import Colored, White
from yearning.noise.gaussian import Gaussian
from yearning.noise.motion_blur import MotionBlur
from yearning.noise.tokens import TokenNoise
from yearning.noise.typos import Typos

__all__ = ["Background", "Colored", "Gaussian", "MotionBlur", "Noise", "TokenNoise", "Typos", "White"]
