"""Targets that come as a log of their own."""

import numpy as np

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.histories import Histories
from gcvqae.data.ids import UNKNOWN
from gcvqae.data.log import Log
from gcvqae.data.matrix import binary_matrix, entry_rows
from gcvqae.data.merging import under_items
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Targets, findable_targets
from gcvqae.scoring.top_lists import Queries


def given_targets(target: Log, source: Log, histories: Histories, catalogue: Catalogue, include_seen: bool) -> Targets:
    """`histories` are those of the users of `source`, on the items of the model's `catalogue`."""
    sources = source.users.find(target.users)
    seen = under_items(source, target.catalogue).histories.take(sources)
    seen_pairs = binary_matrix(seen.event_rows, seen.item_indices, target.shape)
    users, wanted = findable_targets(target.liked, seen_pairs, include_seen)
    if not len(users):
        raise GcvqaeError("The target holds no like that its user has not seen already.")
    columns = catalogue.ids.find(target.items)
    is_outside = columns == UNKNOWN
    n_outside = int(np.count_nonzero(is_outside))
    columns[is_outside] = len(catalogue) + np.arange(n_outside)
    shape = len(users), len(catalogue) + n_outside
    wanted = binary_matrix(entry_rows(wanted), columns[wanted.indices], shape)
    return Targets(users, Queries(histories.take(sources[users]), include_seen=include_seen), wanted)
