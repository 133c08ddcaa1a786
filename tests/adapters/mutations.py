"""Seeded damage to JSON data."""

import copy

ODD = [None, True, 0, -1, 1.5, 10**30, "", " ", "x", "\ud800", "data:", [], {}, [None], [[]], ["x"]]
ODD += [[{}], {"type": "x"}, {"type": None}, {"text": 1}, [{"type": "text", "text": None}]]


def places(value):
    """Every container and key inside some data."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutated(data, rng):
    """The data itself, with up to three values removed, replaced or moved."""
    for _ in range(rng.randint(1, 3)):
        if not (found := list(places(data))):
            break
        (box, key), (other, other_key) = rng.choice(found), rng.choice(found)
        if (roll := rng.random()) < 0.25:
            del box[key]
        else:
            box[key] = copy.deepcopy(other[other_key] if roll < 0.45 else rng.choice(ODD))
    return data
