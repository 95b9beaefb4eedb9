"""Some histories' candidates, and what can be worked out about them. Each thing is worked out when first wanted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, beside, namespace, row_maxima, to_numpy
from gcvqae.kernels.dense import dots_at
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.products import weighted_cells
from gcvqae.kernels.rowwise import log_softmax, signed_log
from gcvqae.kernels.sparse import Compressed, SparseRows
from gcvqae.models.hybrid.blend import blended
from gcvqae.models.hybrid.past import OWN, Past
from gcvqae.models.hybrid.sources import Evidence, NetworkSource, Signals, Source, SparseSource, squash

N_PROFILES = 3  # the first weightings, each of which has a cosine by attributes
_FAR_BELOW = -1e4
_LEAST_LEADING_SHARE = 0.003  # which spares reading the vectors of the many that count for little


class ItemTables(NamedTuple):
    """What a model knows of its items."""

    sources: dict[str, Source]
    blend: dict[str, float]  # each source's weight
    log_counts: Array  # of each item's users
    facts: dict[str, Array]
    attributes: SparseRows | None  # items x features, on the CPU


class Candidates:
    """Rows x places items: the unseen ones that the blend picked, then any new ones, then any of the user's own.

    A value is only ever compared with the first of these, so that the others change no score by being there.
    """

    def __init__(
        self,
        tables: ItemTables,
        evidence: Evidence,
        items: Array,
        signals: Signals,
        n_picked: int,
        own_entries: np.ndarray | None = None,
    ) -> None:
        self.tables, self.evidence, self.items, self.n_picked = tables, evidence, items, n_picked
        self.own_entries = own_entries  # for each of the last places, its entry in the past, or NO_ITEM
        self._signals, self._found = signals, dict[str, Array]()

    @property
    def past(self) -> Past:
        assert self.evidence.past is not None
        return self.evidence.past

    def signal(self, name: str) -> Array:
        """A source's scores, or the blend's."""
        if name not in self._signals:
            source = self.tables.sources.get(name)
            if source is None:
                self._signals[name] = blended(self.tables.blend, self.signal)
            elif isinstance(source, SparseSource) and self.evidence.past:
                self._signals[name] = self.weighted(name)[:, :, source.weighting]
            else:
                self._signals |= source.signals(self.evidence, self.items)
        return self._signals[name]

    def detail(self, source: str, name: str) -> Array:
        """Something else that a source says beside its scores."""
        if f"{source}_{name}" not in self._signals:
            self._signals |= self.tables.sources[source].signals(self.evidence, self.items)
        return self._signals[f"{source}_{name}"]

    def best(self, values: Array) -> Array:
        """As a column."""
        return row_maxima(self._of_picked(values))

    def behind_best(self, values: Array) -> Array:
        return values - self.best(values)

    def log_shares(self, logits: Array) -> Array:
        picked = self._of_picked(logits)
        log_shares = log_softmax(picked)
        return log_shares if picked is logits else logits + (log_shares[:, :1] - picked[:, :1])

    def weighted(self, source: str) -> Array:
        """Rows x places x weightings: a sparse source's scores under each way to weigh the history."""

        def compute() -> Array:
            sparse = self.tables.sources[source]
            assert isinstance(sparse, SparseSource)
            history = self.evidence.likes, self.past.weightings, sparse.n_weightings
            return squash(weighted_cells(*history, sparse.matrix, self.items))

        return self._once(source, compute)

    def likeness_to_leaders(self) -> Array:
        """The dot product of each candidate's vector with the mean of the blend's best, weighted by their shares."""
        network, xp = self.tables.sources["network"], namespace(self.items)
        assert isinstance(network, NetworkSource)
        picked, table = self.items[:, : self.n_picked], network.part.table
        blend = xp.where(picked == NO_ITEM, _FAR_BELOW, self.signal("blend")[:, : self.n_picked])
        shares = xp.exp(log_softmax(blend)) - _LEAST_LEADING_SHARE
        leaders = type(self.evidence.likes).of_marked(picked, shares, (shares > 0) & (picked != NO_ITEM), len(table))
        return dots_at(leaders.times(table), table, self.items)

    def own(self) -> Array:
        """OWN x rows x places, with zeros for an item that the user has not seen."""

        def compute() -> Array:
            values = np.zeros((len(OWN), *self.items.shape), np.float32)
            if self.own_entries is not None and self.own_entries.size:
                of_own = signed_log(self.past.own[self.own_entries], 1)
                values[:, :, -self.own_entries.shape[1] :] = of_own.transpose(2, 0, 1)
            return beside(self.items, values)

        return self._once("own", compute)

    def user(self) -> Array:
        """USER x rows x 1."""
        return self._once("user", lambda: beside(self.items, signed_log(self.past.user.T, 1)[:, :, None]))

    def cosines(self) -> Array:
        """N_PROFILES x rows x places: by attributes, between each candidate and the weighted history."""

        def compute() -> Array:
            attributes, past = self.tables.attributes, self.past
            assert attributes is not None
            cosines = np.zeros((N_PROFILES, *self.items.shape), np.float32)
            _cosines(
                past.seen.arrays, past.weightings, attributes.arrays, attributes.width, to_numpy(self.items), cosines
            )
            return beside(self.items, cosines)

        return self._once("cosines", compute)

    def _of_picked(self, values: Array) -> Array:
        if self.evidence.past is None:
            return values
        xp, picked = namespace(values), slice(self.n_picked)
        offsets = self._once("empty", lambda: xp.astype(self.items[:, picked] == NO_ITEM, xp.float32) * _FAR_BELOW)
        return values[:, picked] + offsets

    def _once(self, name: str, compute: Callable[[], Array]) -> Array:
        if name not in self._found:
            self._found[name] = compute()
        return self._found[name]


@kernel
def _cosines(
    seen: Compressed, weightings: np.ndarray, attributes: Compressed, width: int, items: np.ndarray, cosines: np.ndarray
) -> None:
    seen_starts, seen_items, _ = seen
    starts, features, values = attributes
    profiles, squares = np.zeros((width, N_PROFILES), np.float32), np.empty(N_PROFILES, np.float32)
    for row in range(len(items)):
        entries = range(seen_starts[row], seen_starts[row + 1])
        squares[:] = 1e-12
        for entry in entries:
            for cell in range(starts[seen_items[entry]], starts[seen_items[entry] + 1]):
                for profile in range(N_PROFILES):
                    added = weightings[entry, profile] * values[cell]
                    squares[profile] += added * (2 * profiles[features[cell], profile] + added)
                    profiles[features[cell], profile] += added
        scales = np.float32(1) / np.sqrt(squares)
        for place, item in enumerate(items[row]):
            for cell in range(starts[item], starts[item + 1]):  # an empty range for NO_ITEM
                for profile in range(N_PROFILES):
                    cosines[profile, row, place] += values[cell] * profiles[features[cell], profile] * scales[profile]
        for entry in entries:
            for cell in range(starts[seen_items[entry]], starts[seen_items[entry] + 1]):
                profiles[features[cell]] = 0
