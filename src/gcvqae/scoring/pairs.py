"""Scores for given pairs of a user and an item: one row out for each row in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Reading
from gcvqae.data.histories import Histories
from gcvqae.data.ids import UNKNOWN, Ids, id_text, text_array
from gcvqae.data.reading.listed_pairs import Pairs, read_pairs
from gcvqae.data.reading.table import column_of
from gcvqae.errors import GcvqaeError
from gcvqae.io.results import Columns
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.sparse import SparseRows, starts_of
from gcvqae.kernels.top_k import are_in_rows
from gcvqae.scoring.arguments import Form, as_ids, is_dict_of_columns, rewindable
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.requests import IdResolver
from gcvqae.scoring.top_lists import row_blocks


def pairs_in(source: Any, reading: Reading, numbers: tuple[str, ...] = (), **options: Any) -> Pairs:
    """From a dict of users to items, a list of pairs, or anything that `read` takes."""
    if isinstance(source, Mapping) and not is_dict_of_columns(source, reading):
        source = [(user, item) for user, items in source.items() for item in as_ids(items, "each user's items")]
    if isinstance(source, list) and all(isinstance(pair, tuple | list) for pair in source):
        if any(len(pair) != 2 for pair in source):
            raise GcvqaeError("A pair is one user and one item.")
        return Pairs(_ids([user for user, _ in source]), _ids([item for _, item in source]), {})
    return read_pairs(source, reading, numbers, **options)


def _ids(values: list[Any]) -> pa.Array:
    ids = column_of(values).combine_chunks()
    if pa.types.is_integer(ids.type):
        return ids
    return text_array([None if value is None else id_text(value) for value in ids.to_pylist()])


def pair_columns(scorer: WithFallback, resolver: IdResolver, pairs: Any, user: Any, history: Any) -> Columns:
    """The arguments are those of `Recommender.score`."""
    pairs = rewindable(pairs)
    are_items = not isinstance(pairs, Pairs) and resolver.form_of(pairs) is Form.IDS
    if are_items and (user is not None or history is not None):
        batch = resolver.batch(user, history)
        if len(batch) != 1:
            raise GcvqaeError("Plain items are scored for one user or one history. For several, give pairs.")
        items = _ids(as_ids(pairs, "the items"))
        rows, histories = np.zeros(len(items), np.int64), batch.histories
        users = batch.ids.take(rows)
    else:
        if user is not None or (are_items and not isinstance(pairs, str) and len(pairs)):
            raise GcvqaeError("Give pairs of users and items, or else plain item ids with a user or a history.")
        users, items, _ = pairs if isinstance(pairs, Pairs) else pairs_in(pairs, resolver.reading)
        distinct = users.dictionary_encode(null_encoding="encode")
        rows, known = distinct.indices.to_numpy(), resolver.batch(None, history, everyone=history is None)
        histories = known.histories.take(Ids(known.ids).find(Ids(distinct.dictionary)))
    indices = resolver.items.find(Ids(items))
    scores, is_seen = _scores(scorer, histories, rows, indices)
    columns: Columns = {
        "user_id": users,
        "item_id": items,
        "score": pa.array(scores, mask=np.isnan(scores)),
        "rank": _ranks(rows, scores),
        "seen": is_seen,
        "known_user": histories.lengths[rows] > 0,
        "known_item": ~np.isnan(scores),
    }
    titles = resolver.catalogue.titles
    return columns | ({} if titles is None else {"title": titles.take(pa.array(indices, mask=indices == UNKNOWN))})


def _scores(
    scorer: WithFallback, histories: Histories, rows: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """And which pairs are seen. NaN stands for an item that the model knows nothing of."""
    in_catalogue = np.flatnonzero(items != UNKNOWN)
    cells, places = np.unique(rows[in_catalogue] * np.int64(scorer.n_items) + items[in_catalogue], return_inverse=True)
    cell_rows, cell_items = np.divmod(cells, scorer.n_items)
    wanted = SparseRows.of_ones(starts_of(np.bincount(cell_rows, minlength=len(histories))), cell_items, scorer.n_items)
    cell_scores, cell_is_seen = np.empty(len(cells), np.float32), np.empty(len(cells), bool)

    def fill(block: np.ndarray) -> None:
        offsets, of_block = np.arange(wanted.lengths[block].max()), histories.take(block)
        is_filled = offsets < wanted.lengths[block, None]
        entries = (wanted.starts[block, None] + offsets)[is_filled]
        padded = np.full(is_filled.shape, NO_ITEM)
        padded[is_filled] = cell_items[entries]
        cell_is_seen[entries] = are_in_rows(padded, of_block.seen)[is_filled]
        is_known = is_filled & scorer.is_known[padded]
        found = scorer.scores_at(scorer.known_part(of_block), np.where(is_known, padded, NO_ITEM))
        cell_scores[entries] = np.where(is_known, found, np.nan)[is_filled]

    by_length = np.argsort(wanted.lengths, kind="stable")[np.count_nonzero(wanted.lengths == 0) :]  # to pad little
    if len(by_length):
        blocks = row_blocks(len(by_length), scorer.n_items, scorer.model.device)
        scorer.model.map_blocks(fill, [by_length[block] for block in blocks])
    scores, is_seen = np.full(len(items), np.nan, np.float32), np.zeros(len(items), bool)
    scores[in_catalogue], is_seen[in_catalogue] = cell_scores[places], cell_is_seen[places]
    return scores, is_seen


def _ranks(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Among the same user's pairs. Those with no score come last."""
    order = np.lexsort((-scores, rows))
    ranks = np.empty(len(rows), np.int64)
    ranks[order] = np.arange(len(rows)) - rows[order].searchsorted(rows[order]) + 1
    return ranks
