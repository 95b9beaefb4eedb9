"""Validation on a log's own future: cut it earlier, and ask of what followed the kinds of question that users ask."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.events import NOW, filled_column, without_details
from gcvqae.data.histories import Histories
from gcvqae.data.log import Log
from gcvqae.data.matrix import binary_matrix, has_cells, row_lengths
from gcvqae.data.order import Order, last_moment, opens_basket
from gcvqae.evaluation.holdout import Holdout, Targets, findable_targets, listable_items
from gcvqae.kernels.sparse import entries_of
from gcvqae.scoring.top_lists import Queries

LATER = "what stored users took in the time after the cut"
IN_HAND = "what users took next, given their cart or session so far"
ANONYMOUS = "what came after one to five items, given nothing else"
NEXT = "each user's next item"
HIDDEN_GOAL = "a hidden event of the goal, given the user's other events"
HIDDEN_ITEM = "an item of the goal, with all its events hidden"

WINDOW_SHARE = 0.05
# With fewer, a ranker takes one season's quirks for rules. Where events come in baskets, each window has fewer visits.
_N_WINDOWS, _N_WINDOWS_OF_BASKETS = 5, 8
_MOST_LISTS = {LATER: 3000, IN_HAND: 1700, ANONYMOUS: 1000, NEXT: 16_000}
_MOST_LISTS_PER_USER = 20
_MOST_HELD_EVENTS, _EVENTS_PER_HELD_EVENT = 4, 8
_LONGEST_ANONYMOUS = 5
_JUDGED_PART = 4  # with one window, one user in so many is judged
LEAST_USERS = 10
MANY_REPEATS = 0.1  # as a share of the targets


class Window(NamedTuple):
    """What was known at a cut, and by task, queries whose targets came after it. Those may be repeats."""

    train: Log
    tasks: dict[str, Targets]

    def of_users(self, wanted: np.ndarray) -> Window:
        tasks = {name: task.take(np.flatnonzero(wanted[task.users])) for name, task in self.tasks.items()}
        return Window(self.train, {name: task for name, task in tasks.items() if len(task)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Future(Holdout):
    """As a holdout it is the first of `tasks`. A ranker may learn from `taught`, and is judged on `judged`."""

    taught: list[Window]
    judged: Window
    tasks: dict[str, Targets]  # those of `judged` that are reported, in words
    order: Order
    repeat_share: float  # of the first task's targets, those that their user had seen before
    horizon: float | None = None  # the seconds that a window spans


def future_split(log: Log, order: Order, baskets: bool, seed: int) -> Future | None:
    """None if too few users have anything to predict."""
    log, random = _with_sorted_baskets(log.grouped(), order), np.random.default_rng(seed + 1)
    horizon = None
    if order == "times":
        windows, horizon = _windows_in_time(log, baskets, random)
    elif order == "rows":
        windows = [_last_events(log.without_times(), random)]
    else:
        windows = [_hidden_goals(log, random)]
    windows = [window for window in windows if window.tasks and window.train.liked.nnz]
    if not windows:
        return None
    if len(windows) == 1:
        is_judged = random.permutation(len(log.users)) % _JUDGED_PART == 0
        windows = [windows[0].of_users(~is_judged), windows[0].of_users(is_judged)]
    *taught, judged = windows
    allowed = listable_items(judged.train, log)
    tasks, repeat_share = _reported_tasks(judged, allowed)
    if not tasks or not any(window.tasks for window in taught):
        return None
    words, first = next(iter(tasks.items()))
    return Future(
        first.users,
        first.queries,
        first.wanted,
        judged.train,
        words,
        taught=taught,
        judged=judged,
        tasks=tasks,
        order=order,
        repeat_share=repeat_share,
        horizon=horizon,
    )


def _with_sorted_baskets(log: Log, order: Order) -> Log:
    """So that what is drawn does not depend on the order of the rows."""
    baskets = opens_basket(log.histories, order).cumsum()
    return log.select(np.argsort(baskets * len(log.items) + log.item_indices, kind="stable"))


def _reported_tasks(window: Window, allowed: np.ndarray) -> tuple[dict[str, Targets], float]:
    """Each task on items that are new to the user and, where those are far from all, on repeats too."""
    reported, repeat_shares = {}, []
    n_users = {name: len(np.unique(task.users)) for name, task in window.tasks.items()}
    for name, task in window.tasks.items():
        if n_users[name] < max(LEAST_USERS, max(n_users.values()) / 10):  # as stored users are, in a log of sessions
            continue
        histories = task.queries.histories
        rows, unseen = findable_targets(
            task.wanted, binary_matrix(histories.event_rows, histories.item_indices, task.wanted.shape)
        )
        repeat_shares.append(1 - unseen.nnz / task.wanted.nnz)
        if len(np.unique(task.users[rows])) >= LEAST_USERS:
            reported[name] = Targets(task.users[rows], Queries(histories.take(rows), allowed), unseen)
        if repeat_shares[-1] >= MANY_REPEATS:
            reported[f"{name}, seen items included"] = replace(task, queries=replace(task.queries, allowed=allowed))
    return reported, repeat_shares[0] if repeat_shares else 0


def _windows_in_time(log: Log, baskets: bool, random: np.random.Generator) -> tuple[list[Window], float]:
    """Each holds a share of the events, so that it is neither empty in a quiet season nor most of a young log."""
    assert log.times is not None
    times = np.nan_to_num(log.times, nan=-np.inf)
    n_windows = _N_WINDOWS_OF_BASKETS if baskets else _N_WINDOWS
    shares = 1 - WINDOW_SHARE * np.arange(1, n_windows + 1)
    cuts = np.unique(np.nanquantile(log.times, shares, method="lower"))
    is_goal = log.are_goals()
    windows = []
    for cut, end in zip(cuts, [*cuts[1:], np.inf], strict=True):
        train = log.select(times < cut)
        targets = np.flatnonzero(is_goal & (times >= cut) & (times < end))
        tasks = {LATER: _later(log, train, targets, random)}
        tasks |= _given_what_preceded(log, "times", baskets, targets, cut, random)
        windows.append(Window(train, {name: task for name, task in tasks.items() if len(task)}))
    first_cut = np.nanquantile(log.times, shares[-1] - WINDOW_SHARE, method="lower")
    return windows, max(last_moment(log.times) - first_cut, 1) / (n_windows + 1)


def _later(log: Log, train: Log, targets: np.ndarray, random: np.random.Generator) -> Targets:
    wanted = binary_matrix(log.user_indices[targets], log.item_indices[targets], log.shape)
    users = np.flatnonzero((row_lengths(wanted) > 0) & (row_lengths(train.liked) > 0))
    users = random.permutation(users)[: _MOST_LISTS[LATER]]
    return Targets(users, Queries(train.histories.take(users), include_seen=True), wanted[users])


def _given_what_preceded(
    log: Log, order: Order, baskets: bool, targets: np.ndarray, cut: float, random: np.random.Generator
) -> dict[str, Targets]:
    """Queries at events of the window: with all that their user had done by then, and with the last few items alone."""
    assert log.times is not None
    is_first = opens_basket(log.histories, order)
    follows_one = np.zeros(len(log), bool)
    follows_one[1:] = (log.user_indices[1:] == log.user_indices[:-1]) & (log.times[:-1] >= cut)
    has_company = ~is_first | np.append(~is_first[1:], False)
    targets = targets[(has_company if baskets else has_company | follows_one)[targets]]

    users, shown, wanted = _split_at(log, is_first, _spread_over_users(log, targets, IN_HAND, random), random)
    # Half come as a stored user and a plain list of items.
    is_listed = (random.random(len(users)) < 0.5)[shown.event_rows] & _last_few(shown, baskets, random)
    is_listed &= filled_column(shown, "times") >= cut
    in_hand = Targets(users, Queries(_as_list(shown, is_listed), include_seen=True), wanted)

    users, shown, wanted = _split_at(log, is_first, _spread_over_users(log, targets, ANONYMOUS, random), random)
    return {IN_HAND: in_hand, ANONYMOUS: _anonymous(users, shown, wanted, baskets, random)}


def _spread_over_users(log: Log, events: np.ndarray, task: str, random: np.random.Generator) -> np.ndarray:
    """Every user gives one before any gives a second."""
    events = random.permutation(events)
    events = events[np.argsort(log.user_indices[events], kind="stable")]
    users = log.user_indices[events]
    turns = np.arange(len(events)) - np.searchsorted(users, users)
    fairest = np.argsort(turns + random.random(len(events)))[: _MOST_LISTS[task]]
    return events[fairest[turns[fairest] < _MOST_LISTS_PER_USER]]


def _split_at(
    log: Log, is_first: np.ndarray, targets: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, Histories, csr_array]:
    """For each target event: its user, their earlier baskets and some of its own, and the goals among the rest."""
    users, basket_of = log.user_indices[targets], is_first.cumsum()
    _, events = entries_of(log.histories.starts, users)
    histories = replace(log.histories.take(users), users=None)
    rows = histories.event_rows
    is_beside = basket_of[events] == basket_of[targets][rows]
    is_hidden = is_beside & (random.random(len(events)) > random.uniform(0.2, 0.8, len(users))[rows])
    is_hidden = (is_hidden | (events == targets[rows])) & log.are_goals()[events]
    wanted = binary_matrix(rows[is_hidden], histories.item_indices[is_hidden], (len(users), len(log.items)))
    # At one moment, another row on a hidden item would give it away.
    is_shown_beside = is_beside & ~has_cells(wanted, rows, histories.item_indices)
    return users, histories.select(is_shown_beside | (basket_of[events] < basket_of[targets][rows])), wanted


def _last_few(histories: Histories, baskets: bool, random: np.random.Generator, most: int | None = None) -> np.ndarray:
    """Marks each row's last one to five events or, where users take baskets, its last basket."""
    rows, ends = histories.event_rows, histories.starts[1:]
    from_end = ends[rows] - np.arange(len(rows))
    are_few = from_end <= random.integers(1, _LONGEST_ANONYMOUS + 1, len(histories))[rows]
    if not baskets or histories.times is None:
        return are_few
    is_in_last = histories.times == histories.times[ends[rows] - 1]
    return is_in_last if most is None else is_in_last & are_few


def _as_list(histories: Histories, is_listed: np.ndarray) -> Histories:
    """The marked events as a list of items gives them: likes that happen now, with no kind or strength."""
    columns = without_details(histories.columns(), is_listed)
    if "times" in columns:
        columns["times"][is_listed] = NOW
    listed = replace(histories, **columns)
    return listed if histories.likes is None else listed.select(~is_listed | histories.likes)


def _anonymous(
    users: np.ndarray, shown: Histories, wanted: csr_array, baskets: bool, random: np.random.Generator
) -> Targets:
    few = shown.select(_last_few(shown, baskets, random, _LONGEST_ANONYMOUS))
    few = _as_list(few, np.ones(len(few.item_indices), bool))
    return Targets(users, Queries(few, include_seen=True), wanted).take(np.flatnonzero(few.lengths))


def _last_events(log: Log, random: np.random.Generator) -> Window:
    """Some users keep back their last goals, and all that followed. Each is predicted from the events before it."""
    goals = np.flatnonzero(log.are_goals())
    goals = goals[goals > log.histories.starts[log.user_indices[goals]]]
    owners = log.user_indices[goals]
    goals_after = np.searchsorted(owners, owners, side="right") - 1 - np.arange(len(goals))
    may_be_held = np.clip(log.histories.lengths[owners] // _EVENTS_PER_HELD_EVENT, 1, _MOST_HELD_EVENTS)
    goals, goals_after, owners = (array[goals_after < may_be_held] for array in (goals, goals_after, owners))
    count = min(_MOST_LISTS[NEXT], len(log) // _EVENTS_PER_HELD_EVENT)
    targets = random.permutation(goals[np.lexsort((random.random(len(goals)), goals_after))[:count]])
    first_held = np.full(len(log.users), len(log))
    np.minimum.at(first_held, log.user_indices[targets], targets)
    train = log.select(np.arange(len(log)) < first_held[log.user_indices])

    users, shown, wanted = _split_at(log, np.ones(len(log), bool), targets, random)
    some = np.arange(len(users) // _JUDGED_PART)
    anonymous = _anonymous(users[some], shown.take(some), wanted[some], False, random)
    tasks = {NEXT: Targets(users, Queries(shown, include_seen=True), wanted), ANONYMOUS: anonymous}
    return Window(train, {name: task for name, task in tasks.items() if len(task)})


def _hidden_goals(log: Log, random: np.random.Generator) -> Window:
    """With no order, the goal may still follow from the other kinds of event. Some users hide one item's goal."""
    is_goal = log.are_goals()
    goals = np.flatnonzero(is_goal & (row_lengths(log.liked) > 1)[log.user_indices])
    goals = random.permutation(goals)
    targets = random.permutation(goals[np.unique(log.user_indices[goals], return_index=True)[1]])
    targets = targets[: min(_MOST_LISTS[NEXT], len(goals) // _JUDGED_PART)]
    users = log.user_indices[targets]
    wanted = binary_matrix(users, log.item_indices[targets], log.shape)
    # Where every goal has other events beside it, these users are all that teaches about unseen items.
    hides_all = np.zeros(len(log.users), bool)
    hides_all[users[: len(users) // _JUDGED_PART]] = True
    is_hidden = has_cells(wanted, log.user_indices, log.item_indices) & (is_goal | hides_all[log.user_indices])
    train = log.select(~is_hidden)
    groups = {HIDDEN_GOAL: users[~hides_all[users]], HIDDEN_ITEM: users[hides_all[users]]}
    tasks = {
        name: Targets(rows, Queries(train.histories.take(rows), include_seen=name == HIDDEN_GOAL), wanted[rows])
        for name, rows in groups.items()
        if len(rows)
    }
    return Window(train, tasks)
