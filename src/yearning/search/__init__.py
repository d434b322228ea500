"""Searching for sequences, and scoring them as the search does. It knows nothing of Lightning."""

from yearning.search.custom import Custom
from yearning.search.function import fast_generate
from yearning.search.space import Hypothesis
from yearning.search.stepwise import Stepwise

__all__ = ["Custom", "Hypothesis", "Stepwise", "fast_generate"]
