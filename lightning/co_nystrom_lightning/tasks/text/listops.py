"""ListOps: nested operations on lists of digits, such as `[MAX 2 [MIN 4 7 ] 0 ]`, which is 4.

The grammar and its odds are those of the Long Range Arena (Tay et al., arXiv 2011.04006).
"""

import math
from collections.abc import Callable
from random import Random
from statistics import median

_OPERATIONS: list[tuple[str, Callable[[list[int]], int]]] = [
    ("[MIN", min),
    ("[MAX", max),
    ("[MED", lambda digits: int(median(digits))),
    ("[SM", lambda digits: sum(digits) % 10),
]
_DIGITS = "0123456789"
_NESTED = 0.25  # The odds that an argument is an operation itself.


class _TooLong(Exception):
    pass


def expressions(count: int, longest: int) -> dict[str, int]:
    """Distinct expressions of `longest / 4` to `longest` tokens, each with its value.

    They are the same on every call, and under every version of Python.
    """
    random = Random(0).random
    # Each level multiplies the tokens by 1.5. The Arena's nine levels suit up to 2,000 of them.
    levels = max(9, math.floor(math.log(longest / 50, 1.5)))
    tokens: list[str] = []

    def operation(levels: int) -> int:
        if len(tokens) > longest:
            raise _TooLong
        name, apply = _OPERATIONS[int(4 * random())]
        tokens.append(name)
        arguments = []
        for _ in range(2 + int(9 * random())):
            if levels > 1 and random() < _NESTED:
                arguments.append(operation(levels - 1))
            else:
                arguments.append(digit := int(10 * random()))
                tokens.append(_DIGITS[digit])
        tokens.append("]")
        return apply(arguments)

    found: dict[str, int] = {}
    while len(found) < count:
        tokens.clear()
        try:
            value = operation(levels)
        except _TooLong:
            continue
        if longest / 4 <= len(tokens) <= longest:
            found[" ".join(tokens)] = value
    return found
