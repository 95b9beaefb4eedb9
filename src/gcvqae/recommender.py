"""A trained model with its ids: everything that a user does after training."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gcvqae import insight, storage
from gcvqae.audience import Audience, Directory, Filter
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.matrix import row_lengths, take_rows
from gcvqae.data.merging import under_items
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation, Scorecard
from gcvqae.io.files import NOWHERE, FilePath, Origin
from gcvqae.io.results import Result
from gcvqae.kernels.threads import limit_threads
from gcvqae.kernels.top_k import NO_ITEM, top_k
from gcvqae.models.base import Model, Options
from gcvqae.policy import VARIETY_POOL, WithFallback, varied
from gcvqae.ranking import Lists, chunks, rank
from gcvqae.support.access import files_read
from gcvqae.training.report import TrainingReport
from gcvqae.training.run import choose_device

_NO_FILTER = Filter([], [])


def _whole_number(k: Any, name: str = "k") -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise GcvqaeError(f"{name} must be a whole number, 1 or more.")
    return int(k)


class Recommender:
    """Made by `gcvqae.train` or `gcvqae.load`. Safe to query from many threads.

    Its `report` has what training found: `validation` metrics by model, each of the `epochs`, and `notes`.
    """

    def __init__(
        self, model: Model, log: Log, report: TrainingReport, checksum: str | None = None, origin: Origin = NOWHERE
    ) -> None:
        self.model, self.log, self.report, self.checksum = model, log, report, checksum
        self.origin = origin.including(log)
        self._scorer = WithFallback(model)
        self._item_counts = model.item_counts.cpu().numpy()
        self._directory = Directory(log, self._item_counts > 0, report)

    def __repr__(self) -> str:
        return f"<Recommender {self.options.name}: {len(self.log.users):,} users, {len(self.log.items):,} items>"

    @property
    def options(self) -> Options:
        """The options that it was trained with, defaults filled in."""
        return self.model.options

    @property
    def users(self) -> list[Any]:
        """The ids of the stored users."""
        return self.log.users.values.to_pylist()

    @property
    def items(self) -> list[Any]:
        """The ids of the catalogue."""
        return self.log.items.values.to_pylist()

    def recommend(self, users: Any = None, *, history: Any = None, k: int = 10, **settings: Any) -> Result:
        """The best `k` items for each user or history. It takes the arguments of `recommend_in_parts`."""
        with files_read() as files:
            parts = self.recommend_in_parts(users, history=history, k=k, **settings)
        return self._result(pa.concat_tables(parts), files, history, *settings.values())

    def recommend_in_parts(
        self,
        users: Any = None,
        *,
        history: Any = None,
        all_users: bool = False,
        k: int = 10,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
        variety: float = 0.0,
        unknown: Literal["popular", "error"] = "popular",
        share: tuple[int, int] = (0, 1),
    ) -> Iterator[pa.Table]:
        """Lists as a stream of Arrow tables of bounded size.

        Args:
            users: One id or several. Their stored histories are used.
            history: Item ids, for one anonymous list; or a log, or a dict of users to item ids, for a list per user
                from those rows alone. With `users`, it adds fresh items to their stored histories.
            all_users: Every user in the model.
            k: Items in a list. A list is shorter if fewer are eligible.
            allow: Only these items: ids, or per user as a dict or log. Give a list of such to apply them all.
            deny: Never these items, in the same forms.
            include_seen: Also list what the user has seen, as for repeat purchases.
            variety: From 0 to 1: how far to trade accuracy for less popular items.
            unknown: What an unknown user gets: popular items with `personal` false, or an error.
            share: (i, n) gives the ith, from 0, of n equal shares of the lists, for a job on several machines.
        """
        k = min(_whole_number(k), len(self.log.items))
        if not 0 <= variety <= 1:
            raise GcvqaeError("variety must be between 0 and 1.")
        if unknown not in ("popular", "error"):
            raise GcvqaeError("unknown must be 'popular' or 'error'.")
        audience = self._directory.audience(users, history, all_users, strict=unknown == "error")
        if not 0 <= share[0] < share[1]:
            raise GcvqaeError("share must be (i, n), with i from 0 to n - 1.")
        audience = audience.rows(slice(*(len(audience) * (share[0] + end) // share[1] for end in (0, 1))))
        filters = self._directory.filter(allow), self._directory.filter(deny)

        def table(part: Audience) -> pa.Table:
            lists, personal = self._lists(part, k, *filters, include_seen, variety)
            return self._table({"user_id": part.ids}, "item_id", lists, {"personal": personal})

        return (table(audience.rows(chunk)) for chunk in chunks(len(audience), k))

    def evaluate(
        self, target: Any, history: Any = None, cutoffs: Sequence[int] = CUTOFFS, variety: float = 0.0
    ) -> Evaluation:
        """How well each target user's list finds their likes in `target`, ranking the whole catalogue.

        Lists come from `history` if given, and from the stored histories if not. A target that the user has
        already seen is left out. One that the model does not know counts as a miss.
        """
        cutoffs = sorted({_whole_number(k, "A cutoff") for k in cutoffs})
        target = self._directory.read(target)
        if history is None:
            self._directory.require_histories()
        source = self.log if history is None else self._directory.read(history)
        rows = source.users.find(target.users)
        if (rows == UNKNOWN).all():
            where = "the model. Give their histories too" if history is None else "the history"
            raise GcvqaeError(f"No user of the target is in {where}.")
        repeated = take_rows(under_items(source, target.items).seen, rows).multiply(target.liked)
        n_targets = row_lengths(target.liked) - row_lengths(repeated.tocsr())
        if not len(judged := np.flatnonzero(n_targets)):
            raise GcvqaeError("The target holds no like that its user has not seen already.")
        shown, rows = under_items(source, self.log.items), rows[judged]
        audience = Audience(
            target.users.values.take(judged),
            take_rows(self._directory.likes_in(shown), rows),
            take_rows(shown.seen, rows),
            rows if history is None else None,
        )
        targets, n_targets = under_items(target, self.log.items).liked[judged], n_targets[judged]
        card = Scorecard(self._item_counts, self.model.n_users, cutoffs)
        for chunk in chunks(len(audience), cutoffs[-1]):
            lists, _ = self._lists(audience.rows(chunk), cutoffs[-1], _NO_FILTER, _NO_FILTER, False, variety)
            card.add(lists.items, targets[chunk], n_targets[chunk])
        return card.result()

    def similar_items(self, items: Any, k: int = 10, *, allow: Any = None, deny: Any = None) -> Result:
        """The items most like each given one."""
        codes, directory = self._directory.item_codes(items), self._directory
        audience = directory.audience(history={place: [item] for place, item in enumerate(self._item_ids(codes))})
        with files_read() as files:
            queries = directory.queries(audience, directory.filter(allow), directory.filter(deny), include_seen=False)
        with limit_threads():
            lists = rank(self._item_likeness, queries, _whole_number(k))
        table = self._table({"similar_to": self.log.items.values.take(codes)}, "item_id", lists)
        return self._result(table, files, allow, deny)

    def similar_users(self, users: Any, k: int = 10) -> Result:
        """The stored users most like each given one."""
        audience = self._directory.audience(users, strict=True)
        with limit_threads():
            lists = insight.similar_users(self.model, self.log.liked, np.asarray(audience.users), _whole_number(k))
        return self._result(self._table({"similar_to": audience.ids}, "user_id", lists))

    def explain(self, item: Any, *, user: Any = None, history: Any = None, k: int = 5) -> Result:
        """The history items that raise the score of `item` most. A contribution is what the score loses without one.

        `item` may be several items. Give one `user`, one `history` of item ids, or both.
        """
        codes = self._directory.item_codes(item)
        with files_read() as files:
            audience = self._directory.audience(user, history, strict=history is None)
        if len(audience) != 1:
            raise GcvqaeError("An explanation is for one user or one history.")
        with limit_threads():
            reasons = insight.reasons(self._scorer, self._directory.histories(audience), codes, _whole_number(k))
        items = {"user_id": audience.ids.take(np.zeros_like(codes)), "item_id": self.log.items.values.take(codes)}
        titles = {} if self.log.titles is None else {"title": self.log.titles.take(codes)}
        table = self._table(items, "because_of", reasons, titles)
        return self._result(table.rename_columns({"score": "contribution"}), files, history)

    def history(self, user: Any) -> Result:
        """What a user liked in training."""
        return self._result(self._with_titles({}, "item_id", self._directory.audience(user, strict=True).liked.indices))

    def with_titles(self, items: Any, **reading: Any) -> "Recommender":
        """The same model, with titles from a file or frame of item ids and titles."""
        from gcvqae.data.reading import read_titles

        with files_read() as files:
            ids, titles = read_titles(items, **reading)
        if ((places := ids.find(self.log.items)) == UNKNOWN).all():
            raise GcvqaeError("None of the model's items is among the titles.")
        log = replace(self.log, titles=titles.take(pa.array(places, mask=places == UNKNOWN)))
        return Recommender(self.model, log, self.report, origin=self.origin.including(files))

    def search_items(self, text: str, k: int = 10) -> Result:
        """Items whose title or id contains `text`, in any letter case, the most liked first."""
        names = [self.log.items.text] + ([] if self.log.titles is None else [self.log.titles.fill_null("")])
        matches = [pc.match_substring(column, text, ignore_case=True).to_numpy(False) for column in names]
        counts = np.where(np.logical_or.reduce(matches), self._item_counts, np.float32(-np.inf))
        codes = top_k(torch.from_numpy(counts[None]), _whole_number(k))[0].numpy()
        return self._result(self._with_titles({}, "item_id", codes[codes != NO_ITEM]))

    def item_vectors(self) -> Result:
        """Each item's vector."""
        if (vectors := self.model.item_vectors()) is None:
            raise GcvqaeError(f"The model {self.options.name} has no item vectors. Train gcvqae or hybrid.")
        table = self._with_titles({}, "item_id", np.arange(len(self.log.items)))
        return self._result(table.append_column("vector", _vector_column(vectors.detach().cpu().numpy().copy())))

    def user_codes(self, users: Any = None, *, history: Any = None) -> Result:
        """Each user's discrete codes, one per group of latent dimensions. The default is all users."""
        with files_read() as files:
            audience = self._directory.audience(users, history, everyone=users is None and history is None, strict=True)
        with limit_threads():
            codes = insight.codes(self.model, self._directory.histories(audience))
        if codes is None:
            raise GcvqaeError(f"This {self.options.name} model does not quantise its users. Train gcvqae or hybrid.")
        return self._result(pa.table({"user_id": audience.ids, "codes": _vector_column(codes)}), files, history)

    def describe(self) -> dict[str, Any]:
        """Options, size, the stored histories, codebook use, and what training found."""
        weights = sum(weight.numel() for weight in self.model.state_dict().values() if weight.is_floating_point())
        facts = {"model": self.options.name, "options": self.options.model_dump(), "weights": weights}
        facts |= {"holds_histories": bool(len(self.log.users))} | self.log.describe()
        with limit_threads():
            sample = self.log.liked[:: 1 + len(self.log.users) // 5000]
            if len(self.log.users) and (codes := insight.codes(self.model, sample)) is not None:
                facts["codebook"] = insight.codebook_use(codes)
        facts.pop("account", None)
        return facts | self.report.model_dump(include={"seed", "best_epoch", "validation", "epochs", "notes"})

    def save(self, path: FilePath, *, histories: bool = True) -> Path:
        """Write one file, atomically. It holds every user's id and history, unless `histories` is false.

        Returns the path. That of a model whose training was interrupted is beside `path`, if another model is there.
        """
        model, log = self.model, self.log
        if not histories:
            nobody = Ids(log.users.values.slice(0, 0))
            model, log = deepcopy(model), replace(log.select(np.empty(0, int)), users=nobody)
            model.forget_users()
        path, checksum, self.origin = storage.write(path, storage.Contents(model, log, self.report), self.origin)
        self.checksum = checksum if histories else self.checksum
        return path

    @cached_property
    def _item_likeness(self) -> insight.ItemLikeness:
        return insight.ItemLikeness(self._scorer)

    def _lists(
        self, audience: Audience, k: int, allow: Filter, deny: Filter, include_seen: bool, variety: float
    ) -> tuple[Lists, np.ndarray]:
        queries = self._directory.queries(audience, allow, deny, include_seen)
        with limit_threads():
            lists = rank(self._scorer, queries, max(k, VARIETY_POOL) if variety else k)
        personal = (row_lengths(queries.histories) > 0) & self.model.is_personal
        return varied(lists, self._item_counts, variety, k) if variety else lists, personal

    def _item_ids(self, codes: np.ndarray) -> list[Any]:
        return self.log.items.values.take(codes).to_pylist()

    def _with_titles(self, before: dict[str, Any], name: str, codes: np.ndarray, **after: Any) -> pa.Table:
        if name == "user_id":
            return pa.table(before | {name: self.log.users.values.take(codes)} | after)
        if self.log.titles is not None:
            after["title" if name == "item_id" else f"{name}_title"] = self.log.titles.take(codes)
        return pa.table(before | {name: self.log.items.values.take(codes)} | after)

    def _table(self, owners: dict[str, Any], name: str, lists: Lists, notes: dict[str, Any] | None = None) -> pa.Table:
        """One row per entry of the lists. `owners` and `notes` have one value per list."""
        filled = lists.items != NO_ITEM
        rows, places = filled.nonzero()
        before, after = ({key: column.take(rows) for key, column in part.items()} for part in (owners, notes or {}))
        return self._with_titles(
            before, name, lists.items[filled], score=lists.scores[filled], rank=places + 1, **after
        )

    def _result(self, table: pa.Table, *sources: Any) -> Result:
        return Result(table, self.origin.including(*sources))


def _vector_column(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])


def load(path: FilePath, device: str | None = None) -> Recommender:
    """Open a model file. No code in it is ever run."""
    with limit_threads(), torch.no_grad():
        (model, log, report), checksum = storage.read(path)
        if (chosen := choose_device(device)) != model.device:
            model.to(chosen).settle()
        return Recommender(model, log, report, checksum, NOWHERE.loaded(path, checksum))
