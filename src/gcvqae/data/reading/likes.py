"""Which events are likes."""

import numpy as np

from gcvqae.errors import GcvqaeError

UNDOING_EVENTS = r"^(return(ed|s)?|refund(ed)?|cancel(l?ed|lation)?|remove[_ ]?from[_ ]?cart)$"
DISLIKING_EVENTS = r"^((dis|un)liked?|thumbs?[_ -]?down|down[_ -]?voted?|not[_ -]?interested)$"
RATING_EVENTS = r"(^|[^a-z])(rat(e|ed|ings?)|review(ed)?|stars|score)($|[^a-z])"
_USUAL_TOPS = (1, 5, 10, 100)
_ENOUGH_TO_JUDGE = 100


def look_like_ratings(numbers: np.ndarray) -> bool:
    """Whether an unnamed column holds whole or half stars, and not counts."""
    values = np.unique(numbers[np.isfinite(numbers)])
    return bool(len(values) and values[0] >= 0 and values[-1] <= 10 and (values % 0.5 == 0).all())


def refuse_unrated(ratings: np.ndarray, name: str) -> None:
    """Book and anime sites write 0 or -1 for an item that was taken and not rated."""
    lowest = ratings.min()
    if lowest not in (0, -1) or ratings.max() <= 1:
        return
    _, counts = np.unique(ratings, return_counts=True)
    if counts[0] > counts[1:].max():
        raise GcvqaeError(
            f'{lowest:g} is the lowest value in {name!r} and the commonest, as if it meant "not rated". If it does, '
            f"add --unrated {lowest:g}. If it is a rating, add --min-rating with the lowest that is a like. "
            "If the column holds no ratings, add --rating-column none."
        )


def middle_of_scale(ratings: np.ndarray, name: str, is_guess: bool) -> float:
    """The middle of the scale that these ratings are on. `is_guess` says that they may be counts after all."""
    low, high = float(ratings.min()), float(ratings.max())
    is_enough = len(ratings) >= _ENOUGH_TO_JUDGE
    # A few ratings need not reach the top of their scale.
    usual_top = next((top for top in _USUAL_TOPS if high <= top), high)
    top = float(np.ceil(high)) if is_enough else usual_top
    if -low > top / 2:
        bottom = -top
    elif low <= 0 or top <= 1:
        bottom = 0.0
    else:
        bottom = min(low, 1.0)
    least_middle = 0.5 if low == high == 0 else bottom
    middle = max((bottom + top) / 2, least_middle)
    least_share_liked = 1 / 3 if is_guess else 0.1
    if is_enough and top > 1 and np.mean(ratings >= middle) < least_share_liked:
        raise GcvqaeError(
            f"{name!r} runs from {low:g} to {high:g}, and most of it is below the middle, as counts would be. "
            f"If it holds counts, add --weight-column {name.removeprefix('column ')!r}. "
            "If it holds ratings, add --min-rating with the lowest that is a like."
        )
    return middle
