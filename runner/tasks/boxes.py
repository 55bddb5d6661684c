"""Detections: rows of left, top, right, bottom, score and class, best first. Unused rows have a score of 0."""

import numpy as np

SCORE, CLASS = 4, 5


def overlaps(first: np.ndarray, second: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Intersection over union of every pair. A margin lets boxes with no area match themselves."""
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:4], second[:, 2:4])
    shared = (high - low + margin).clip(0).prod(2)
    areas = [(boxes[:, 2:4] - boxes[:, :2] + margin).clip(0).prod(1) for boxes in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)


def suppress(found: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Non-maximum suppression within each class."""
    left = found[np.argsort(-found[:, SCORE], kind="stable")]
    kept: list[np.ndarray] = []
    while len(left) and len(kept) < most:
        best, left = left[:1], left[1:]
        kept.append(best[0])
        left = left[(left[:, CLASS] != best[0, CLASS]) | (overlaps(best, left)[0] <= overlap)]
    return np.array(kept, np.float32).reshape(-1, 6)


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    return np.pad(rows[:count], [(0, count - len(rows[:count])), *[(0, 0)] * (rows.ndim - 1)])


def real(found: np.ndarray) -> np.ndarray:
    return found[found[:, SCORE] > 0]


def match(first: np.ndarray, second: np.ndarray, overlap: float) -> list[tuple[int, int]]:
    """Pairs of the same class, each detection in at most one, the closest first."""
    closeness = overlaps(first, second, margin=1) * (first[:, None, CLASS] == second[:, CLASS])
    candidates = np.argwhere(closeness >= overlap)
    pairs: dict[int, int] = {}
    taken = set()
    for one, other in candidates[np.argsort(-closeness[tuple(candidates.T)], kind="stable")].tolist():
        if one not in pairs and other not in taken:
            pairs[one] = other
            taken.add(other)
    return list(pairs.items())
