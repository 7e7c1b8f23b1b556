"""HELM's sample: the start of `numpy.random.RandomState(0).permutation(n)`, without NumPy."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def permuted(items: Sequence[T], n: int) -> Sequence[T]:
    # Python has NumPy's Mersenne Twister, but seeds it and draws from a range in other ways.
    state = [0]
    for i in range(1, 624):
        state.append((1812433253 * (state[-1] ^ (state[-1] >> 30)) + i) % 2**32)
    twister = random.Random()
    twister.setstate((3, (*state, len(state)), None))
    shuffled = list(items)
    for i in range(len(shuffled) - 1, 0, -1):
        while (j := twister.getrandbits(32) % 2 ** i.bit_length()) > i:
            pass
        shuffled[i], shuffled[j] = shuffled[j], shuffled[i]
    return shuffled[:n]
