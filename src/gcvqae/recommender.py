"""A trained model with its ids: everything that a user does after training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from gcvqae.data.histories import Histories
from gcvqae.data.ids import UNKNOWN
from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.io import model_file
from gcvqae.io.files import NOWHERE, FilePath, Origin
from gcvqae.io.html import html_paragraphs
from gcvqae.io.loading import read_model
from gcvqae.io.report import TrainingReport
from gcvqae.io.results import Columns, Result, Taken, table_of
from gcvqae.io.saved_model import SavedModel, to_tensors, unusable_refused
from gcvqae.io.text import say
from gcvqae.kernels.arrays import NO_ITEM, Device, to_numpy
from gcvqae.models import Options, options_for
from gcvqae.scoring import caps, similarity, tables
from gcvqae.scoring.diversity import varied_lists
from gcvqae.scoring.explanations import reasons
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.filters import Filter, Filters, Limits
from gcvqae.scoring.list_request import ListRequest, check_variety, whole_number
from gcvqae.scoring.lookups import Lookups
from gcvqae.scoring.requests import IdResolver, UserBatch
from gcvqae.scoring.top_lists import Lists, ListsOf, Queries, top_lists
from gcvqae.scoring.user_index import user_codes
from gcvqae.scoring.weights import Weights
from gcvqae.support.access import files_read
from gcvqae.support.devices import scoring_device
from gcvqae.support.forks import holds_off_forks
from gcvqae.support.places import Place, place_of

if TYPE_CHECKING:
    from gcvqae.evaluation.metrics import Evaluation

_SAMPLED_USERS = 5000


class Recommender:
    """Made by `gcvqae.train` or `gcvqae.load`. Safe to query from many threads.

    Its `report` has what training found: `validation` metrics by model, each of the `epochs`, and `notes`.
    """

    def __init__(
        self, saved: SavedModel, device: Device = None, origin: Origin = NOWHERE, checksum: str | None = None
    ) -> None:
        self.saved, self.device, self.origin, self.checksum = saved, device, origin, checksum
        self.catalogue = saved.catalogue
        self._options = options_for(saved.name, saved.options)
        if self._options.unset():
            raise ValueError("an option has no value")
        model = self._options.build_scorer(Weights(saved.weights, device))
        if model.n_items > len(self.catalogue) or model.item_counts.max() < 1:
            raise ValueError("its weights are not for its catalogue")
        self.scorer = WithFallback(model, len(self.catalogue), saved.n_users)
        self.resolver = IdResolver(saved.catalogue, saved.reading, saved.n_users, saved.log)
        self.lookups = Lookups(self.scorer, self.resolver)
        self._standing_deny: Filter | None = None

    def __repr__(self) -> str:
        return f"<Recommender {self.options.name}: {len(self.log.users):,} users, {len(self.catalogue):,} items>"

    def _repr_html_(self) -> str:
        return html_paragraphs([repr(self).strip("<>")]) + self.report._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recommender, (self.saved, self.device, self.origin, self.checksum)

    @property
    def report(self) -> TrainingReport:
        return self.saved.report

    @property
    @holds_off_forks
    def log(self) -> Log:
        return self.saved.log.value

    @property
    def options(self) -> Options:
        """The options that it was trained with, defaults filled in."""
        return self._options

    @property
    def users(self) -> list[Any]:
        """The ids of the stored users."""
        return self.log.users.values.to_pylist()

    @property
    def items(self) -> list[Any]:
        """The ids of the catalogue."""
        return self.catalogue.ids.values.to_pylist()

    @holds_off_forks
    def recommend(
        self,
        users: Any = None,
        *,
        history: Any = None,
        all_users: bool = False,
        k: int = 10,
        allow: Any = None,
        deny: Any = None,
        only: Any = None,
        except_: Any = None,
        max_per: Any = None,
        include_seen: bool = False,
        variety: float = 0.0,
        unknown: Literal["popular", "error"] = "popular",
        share: tuple[int, int] = (0, 1),
    ) -> Result:
        """The best `k` items for each user or history.

        Args:
            users: One id or several. Their stored histories are used.
            history: Item ids, oldest first, for one anonymous list; or a log, or a dict of users to item ids, for a
                list per user from those rows alone. With `users`, it adds fresh events to their stored histories.
            all_users: Every user in the model.
            k: Items in a list. A list is shorter if fewer are eligible.
            allow: Only these items: ids, a file or frame of them, or per user as a dict or log. Give a list of such
                to apply them all.
            deny: Never these items, in the same forms.
            only: Rules on the catalogue's columns that an item must match, such as "genres=Horror" or "price<20":
                one, a list of them, or a dict of columns to values.
            except_: Rules that it must not match, in the same forms.
            max_per: Such as "brand=2": at most so many items in a list may share a value of that column.
            include_seen: Also list what the user has seen, by their chance of taking it again.
            variety: From 0 to 1: how far to trade accuracy for less popular items.
            unknown: What an unknown user gets: popular items with `personal` false, or an error.
            share: (i, n) gives the ith, from 0, of n equal shares of the lists, for a job on several machines.
        """
        limits = Limits(allow, deny, only, except_, max_per, include_seen, self._standing_deny)
        with files_read() as files:
            request = ListRequest(self.resolver, users, history, all_users, k, limits, variety, unknown, share)
        parts = [self._list_columns(request, batch) for batch in request.batches()]
        columns = parts[0] if len(parts) == 1 else pa.concat_tables(map(table_of, parts))
        return self._result(columns, files, history, allow, deny)

    @holds_off_forks
    def recommend_in_parts(
        self,
        users: Any = None,
        *,
        history: Any = None,
        all_users: bool = False,
        k: int = 10,
        allow: Any = None,
        deny: Any = None,
        only: Any = None,
        except_: Any = None,
        max_per: Any = None,
        include_seen: bool = False,
        variety: float = 0.0,
        unknown: Literal["popular", "error"] = "popular",
        share: tuple[int, int] = (0, 1),
    ) -> Iterator[pa.Table]:
        """The lists of `recommend`, as a stream of Arrow tables of bounded size."""
        limits = Limits(allow, deny, only, except_, max_per, include_seen, self._standing_deny)
        request = ListRequest(self.resolver, users, history, all_users, k, limits, variety, unknown, share)
        table_for = holds_off_forks(lambda batch: table_of(self._list_columns(request, batch)))
        return map(table_for, request.batches())

    @holds_off_forks
    def evaluate(
        self,
        target: Any,
        history: Any = None,
        cutoffs: Sequence[int] = (10, 20, 50, 100),
        variety: float = 0.0,
        *,
        include_seen: bool = False,
        allow: Any = None,
        deny: Any = None,
        only: Any = None,
        except_: Any = None,
        max_per: Any = None,
    ) -> "Evaluation":  # noqa: UP037 (its import waits, and inspect.signature must work meanwhile)
        """How well each target user's list finds their likes in `target`, ranking the whole catalogue.

        Lists come from `history` if given, and from the stored histories if not. A target that the user has
        already seen is left out, unless `include_seen`. One that the model does not know counts as a miss, and so
        does one that a filter or rule forbids. Those are as in `recommend`.
        """
        from gcvqae.evaluation.given_targets import given_targets

        cutoffs = sorted({whole_number(k, "A cutoff") for k in cutoffs})
        check_variety(variety)
        target = self.resolver.read(target)
        source = self.resolver.stored if history is None else self.resolver.read(history)
        if (source.users.find(target.users) == UNKNOWN).all():
            where = "the model. Give their histories too" if history is None else "the history"
            raise GcvqaeError(f"No user of the target is in {where}.")
        histories = source.histories if history is None else self.resolver.of_log(source).histories
        targets = given_targets(target, source, histories, self.catalogue, include_seen)
        batch = UserBatch(target.users.values.take(targets.users), targets.queries.histories)
        filters = Filters(self.resolver, batch, Limits(allow, deny, only, except_, max_per, include_seen))

        def make_lists(scorer: WithFallback, queries: Queries, k: int) -> Lists:
            return filters.lists(partial(varied_lists, scorer, variety=variety), queries, k)

        return replace(targets, queries=filters.queries(batch)).evaluate(self.scorer, cutoffs, make_lists)

    @holds_off_forks
    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        only: Any = None,
        except_: Any = None,
        max_per: Any = None,
    ) -> Result:
        """The items most like each given one. The filters and rules are those of `recommend`."""
        indices = self.resolver.item_indices(items)
        lists_of, limits = partial(top_lists, self.lookups.item_similarity), Limits(allow, deny, only, except_, max_per)
        with files_read() as files:
            lists = self._lists_for_items(lists_of, indices, k, limits)
        is_known = self.scorer.is_known  # nothing is known of the others
        lists.items[~is_known[lists.items] | ~is_known[indices, None]] = NO_ITEM
        rows, found, figures = tables.entries(lists)
        similar_to = {"similar_to": Taken(self.catalogue.ids.values, indices[rows])}
        return self._result(similar_to | tables.item_columns(self.catalogue, found, figures), files, allow, deny)

    @holds_off_forks
    def together(
        self,
        items: Any,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        only: Any = None,
        except_: Any = None,
        max_per: Any = None,
    ) -> Result:
        """The items most likely to share a basket with each given one. `support` counts the baskets that held both.

        The filters and rules are those of `recommend`.
        """
        indices, together = self.resolver.item_indices(items), self.lookups.together
        with files_read() as files:
            lists = self._lists_for_items(together.lists, indices, k, Limits(allow, deny, only, except_, max_per))
        rows, found, figures = tables.entries(lists)
        figures["support"] = together.supports(indices, rows, found)
        together_with = {"together_with": Taken(self.catalogue.ids.values, indices[rows])}
        return self._result(together_with | tables.item_columns(self.catalogue, found, figures), files, allow, deny)

    @holds_off_forks
    def similar_users(self, users: Any, k: int = 10) -> Result:
        """The stored users most like each given one."""
        batch, log = self.resolver.batch(users, strict=True), self.resolver.stored
        indices = np.asarray(batch.histories.users)
        lists = similarity.similar_users(self.scorer, log.histories, self.lookups.user_index, indices, whole_number(k))
        rows, found, figures = tables.entries(lists)
        return self._result({"similar_to": batch.ids.take(rows), "user_id": log.users.values.take(found)} | figures)

    @holds_off_forks
    def audience(self, items: Any, k: int = 10, *, include_seen: bool | None = None) -> Result:
        """The stored users most likely to take each given item. A `score` is that chance, so it compares between users.

        By default, those who have `seen` the item are among them if anyone in the log has taken an item twice.
        """
        indices, k = self.resolver.item_indices(items), whole_number(k)
        finder = self.lookups.audience
        include_seen = finder.has_repeats if include_seen is None else include_seen
        found = [finder.audience(item, self.lookups.stand_ins(item), k, include_seen) for item in indices.tolist()]
        return self._result(tables.audience_columns(self.log, indices, found))

    @holds_off_forks
    def score(self, pairs: Any, *, user: Any = None, history: Any = None) -> Result:
        """One row for each pair of a user and an item, in order, with the score that `recommend` would give it.

        Its `rank` is among the same user's pairs. Nothing is left out: `seen`, `known_user` and `known_item` mark the
        rows. An unknown user gets the scores of popular items, and an unknown item none.

        Args:
            pairs: A file or frame of users and items, a list of pairs, or a dict of users to items. Or plain item
                ids, to rank them for one `user`, one `history` of item ids, or both.
            history: With pairs: a log, or a dict of users to items, in place of the stored histories.
        """
        from gcvqae.scoring.pairs import pair_columns

        with files_read() as files:
            columns = pair_columns(self.scorer, self.resolver, pairs, user, history)
        return self._result(columns, files, history)

    @holds_off_forks
    def explain(self, item: Any, *, user: Any = None, history: Any = None, k: int = 5) -> Result:
        """What raises the score of `item` most. A contribution is what the score loses without one cause.

        A cause is an item of the history, or none where the `reason` is "selling fast". Where it is the item itself,
        the `reason` says how often and how lately the user took it.
        `item` may be several items. Give one `user`, one `history` of item ids, or both.
        """
        indices = self.resolver.item_indices(item)
        with files_read() as files:
            batch = self.resolver.batch(user, history, strict=history is None)
        if len(batch) != 1:
            raise GcvqaeError("An explanation is for one user or one history.")
        found = reasons(self.scorer, batch.histories, indices, whole_number(k))
        columns = tables.reason_columns(self.catalogue, batch.ids, found)
        return self._result(columns, files, history)

    @holds_off_forks
    def history(self, user: Any) -> Result:
        """The distinct items that a user likes."""
        liked = self.resolver.batch(user, strict=True).histories.liked
        return self._result(tables.item_columns(self.catalogue, liked.columns))

    @holds_off_forks
    def events(self, user: Any) -> Result:
        """Every stored event of a user, oldest first, with its time, kind, rating and weight if the log had them."""
        return self._result(tables.event_columns(self.catalogue, self.resolver.batch(user, strict=True).histories))

    @holds_off_forks
    def item_attributes(self) -> Result:
        """The catalogue: each item's id and title, and the other columns of the items file."""
        named = tables.item_columns(self.catalogue, np.arange(len(self.catalogue)))
        return self._result(
            named | {key: values for key, values in self.catalogue.attributes.items() if key not in named}
        )

    @holds_off_forks
    def with_titles(self, items: Any, **reading: Any) -> Recommender:
        """The same model, with titles from a file or frame of item ids and titles."""
        from gcvqae.data.reading.catalogues import read_titles

        with files_read() as files:
            given = read_titles(items, **reading)
        if (given.ids.find(self.catalogue.ids) == UNKNOWN).all():
            raise GcvqaeError("None of the model's items is among the titles.")
        catalogue = replace(self.catalogue, titles=given.describing(self.catalogue.ids).titles)
        return Recommender(self.saved.with_catalogue(catalogue), self.device, self.origin.including(files))

    def denying(self, deny: Any) -> Recommender:
        """For a server: the same model, which never lists what `deny` names. That is not saved or pickled with it."""
        denying = object.__new__(Recommender)
        vars(denying).update(vars(self))
        denying._standing_deny = Filter(self.resolver, "deny")
        denying._standing_deny.add(deny)
        return denying

    @holds_off_forks
    def search_items(self, text: str, k: int = 10) -> Result:
        """Items whose title or id has every word of `text`, whatever the case and accents, the most liked first."""
        found, _ = self.lookups.search.find(text, whole_number(k))
        return self._result(tables.item_columns(self.catalogue, found))

    @holds_off_forks
    def item_vectors(self) -> Result:
        """Each item's vector. An item of the catalogue that has no events has none."""
        vectors = self.scorer.model.item_vectors()
        if vectors is None:
            raise GcvqaeError(f"The model {self.options.name} has no item vectors. Train gcvqae or hybrid.")
        columns = tables.item_columns(self.catalogue, np.arange(len(vectors)))
        return self._result(columns | {"vector": tables.vector_column(to_numpy(vectors).copy())})

    @holds_off_forks
    def user_codes(self, users: Any = None, *, history: Any = None) -> Result:
        """Each user's discrete codes, one per group of latent dimensions. The default is all users."""
        with files_read() as files:
            batch = self.resolver.batch(users, history, everyone=users is None and history is None, strict=True)
        codes = user_codes(self.scorer, batch.histories)
        if codes is None:
            raise GcvqaeError(f"This {self.options.name} model does not quantise its users. Train gcvqae or hybrid.")
        return self._result({"user_id": batch.ids, "codes": tables.vector_column(codes)}, files, history)

    @holds_off_forks
    def describe(self) -> dict[str, Any]:
        """Options, size, the stored histories, how they were read, codebook use, and what training found."""
        saved, log = self.saved, self.log
        facts = {
            "model": saved.name,
            "library_version": saved.library_version,
            "options": self.options.model_dump(),
            "weights": sum(array.size for array in saved.weights.values() if array.dtype.kind == "f"),
            "holds_histories": bool(len(log.users)),
            "data_digest": saved.data_digest,
            "reading": saved.reading.model_dump(exclude_defaults=True),
        }
        facts |= {name: fact for name, fact in log.describe().items() if name != "account"}
        if len(log.users):
            sample = log.histories.take(slice(None, None, 1 + len(log.users) // _SAMPLED_USERS))
            codes = user_codes(self.scorer, sample)
            if codes is not None:
                facts["codebook"] = similarity.codebook_use(codes)
        return facts | self.report.model_dump(
            include={"seed", "best_epoch", "task", "validation", "other_tasks", "epochs", "notes"}
        )

    @holds_off_forks
    def for_sharing(self) -> Recommender:
        """A copy with no users, and nothing that rests on fewer than five. Its last note says what it leaves out."""
        from gcvqae.scoring.shared_copy import shared_copy

        return Recommender(shared_copy(self.saved, self.scorer.model), self.device, self.origin)

    def save(self, path: FilePath, *, histories: bool = True) -> Place:
        """Write one file, atomically. It holds every user's id and events, unless `histories` is false.

        Without them it is the copy that `for_sharing` gives. Returns the path. That of a model whose training was
        interrupted is beside `path`, if another model is there.
        """
        written = self if histories else self.for_sharing()
        written.build_indexes(of_users=bool(len(written.log.users)))
        saved_to, checksum, self.origin = model_file.write(path, *to_tensors(written.saved), self.origin)
        if histories:
            self.checksum = checksum
        else:
            say(written.report.notes[-1])
        if written.scorer.model.has_shortlists:  # or whoever loads the file would need time and memory to compile
            written._load_kernels()
        return saved_to

    @holds_off_forks
    def warm_up(self) -> None:
        """Read the histories, and load all that a first query would, so that no later one waits or needs the file."""
        for ids in (self.log.users, self.catalogue.ids):
            ids.index_by_text  # noqa: B018 (built on first use)
        self.search_items("any word")
        caps.load_kernel()
        self._load_kernels()

    def _load_kernels(self) -> None:
        """By one query of each kind. Those that were never compiled on this machine are compiled and cached."""
        item = pa.array(self.search_items("", 1)["item_id"])
        self.recommend(history=dict.fromkeys(range(16), item))
        self.recommend(history=item, include_seen=True)
        self.recommend(self.log.users.values[:1] if len(self.log.users) else None, history=item)

    def build_indexes(self, of_users: bool) -> None:
        # They join the weights. A GPU uses none, but the file may be loaded on a CPU.
        on_cpu = self if self.device is None else Recommender(self.saved)
        on_cpu.lookups.build_saved(of_users)

    def _lists_for_items(self, lists_of: ListsOf, indices: np.ndarray, k: int, limits: Limits) -> Lists:
        """Each item is a history of one."""
        each_alone = Histories.of_items(list(indices[:, None]), len(self.catalogue))
        batch = UserBatch(pa.array(np.arange(len(indices))), each_alone)
        filters = Filters(self.resolver, batch, limits._replace(standing_deny=self._standing_deny))
        return filters.lists(lists_of, filters.queries(batch), min(whole_number(k), len(self.catalogue)))

    def _list_columns(self, request: ListRequest, batch: UserBatch) -> Columns:
        lists_of = partial(varied_lists, self.scorer, variety=request.variety)
        lists = request.filters.lists(lists_of, request.filters.queries(batch), request.k)
        return tables.list_columns(self.catalogue, batch.ids, lists)

    def _result(self, columns: Columns | pa.Table, *sources: Any) -> Result:
        return Result(columns, self.origin.including(*sources))


@holds_off_forks
def load(path: FilePath, device: str | None = None) -> Recommender:
    """Open a model file. No code in it is ever run. It scores on the CPU, unless `device` is "cuda"."""
    path, chosen = place_of(path), scoring_device(device)
    saved, checksum = read_model(path)
    with unusable_refused(path):
        return Recommender(saved, chosen, NOWHERE.loaded(path, checksum), checksum)
