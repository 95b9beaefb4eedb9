"""implicit's ALS: fit and rank, or serve. It ranks exactly, or through the Faiss index that its own wrapper builds."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
from common import FOLDER, HISTORY, JOB, SETTINGS, TRAIN, Settings, report, timed
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

threadpool_limits(1, "blas")  # as implicit advises
CLUSTERS, LEAST_RECALL = 400, 0.99


def matrix_of(histories: list[list[int]]) -> csr_matrix:
    items, starts = np.concatenate(histories), np.cumsum([0, *map(len, histories)])
    return csr_matrix((np.ones(len(items), np.float32), items, starts), shape=(len(histories), TRAIN.shape[1]))


class Ranker:
    def __init__(self, with_index_for: int | None) -> None:
        """The index probes the fewest clusters that give nearly all of the exact lists of that length."""
        self.model, self.index = AlternatingLeastSquares.load(FOLDER / "als.npz"), None
        self.recall = 1.0
        if with_index_for:
            users = np.arange(0, TRAIN.shape[0], 50)
            exact, vectors = self.lists(TRAIN[users], with_index_for, users), self.model.item_factors
            self.clusters = faiss.IndexFlatIP(vectors.shape[1])
            self.index = faiss.IndexIVFFlat(self.clusters, vectors.shape[1], CLUSTERS, faiss.METRIC_INNER_PRODUCT)
            self.index.train(vectors)
            self.index.add(vectors)
            for self.index.nprobe in (4, 8, 12, 16, 24, 32, 48, 64, 128, CLUSTERS):
                found = self.lists(TRAIN[users], with_index_for, users)
                self.recall = float(np.mean([np.isin(a, b).mean() for a, b in zip(exact, found, strict=True)]))
                if self.recall >= LEAST_RECALL:
                    break

    def lists(self, seen: csr_matrix, k: int, users: np.ndarray | None = None) -> list[np.ndarray]:
        """For stored `users`, or else for new histories. implicit's wrapper would search for one row at a time."""
        rows = np.arange(seen.shape[0])
        if self.index is None:
            return list(
                self.model.recommend(rows if users is None else users, seen, k, recalculate_user=users is None)[0]
            )
        vectors = self.model.recalculate_user(rows, seen) if users is None else self.model.user_factors[users]
        lengths, lists = np.diff(seen.indptr), [rows] * len(rows)
        for block in np.array_split(lengths.argsort(), 1 + len(rows) // 256):
            for row, items in zip(
                block, self.index.search(vectors[block], int(k + lengths[block].max()))[1], strict=True
            ):
                is_seen = np.isin(items, seen.indices[seen.indptr[row] : seen.indptr[row + 1]], kind="table")
                lists[row] = items[~is_seen][:k]
        return lists


def fitted(settings: Settings) -> AlternatingLeastSquares:
    model = AlternatingLeastSquares(random_state=0, **settings)
    model.fit(TRAIN, show_progress=False)
    return model


def test_lists(model: AlternatingLeastSquares) -> np.ndarray:
    return model.recommend(np.arange(HISTORY.shape[0]), HISTORY, 100, recalculate_user=True)[0]


def fit() -> None:
    model, seconds = timed(lambda: fitted(SETTINGS))
    model.save(FOLDER / "als.npz")
    np.save(FOLDER / "lists.npy", test_lists(model))
    report(fit=seconds)


def search() -> None:
    import optuna  # not at the top, where it would count in the server's memory
    from searching import best_lists

    def suggest(trial: optuna.Trial) -> Settings:
        return {
            "factors": trial.suggest_categorical("factors", [32, 64, 128, 256]),
            "regularization": trial.suggest_float("regularization", 1, 500, log=True),
            "alpha": trial.suggest_float("alpha", 1, 100, log=True),
            "iterations": trial.suggest_int("iterations", 3, 15, log=True),
        }

    def in_one_stage(settings: Settings) -> list[np.ndarray]:
        return [test_lists(fitted(settings))]

    np.save(FOLDER / "lists.npy", best_lists(in_one_stage, suggest, SETTINGS["trials"], optuna.pruners.NopPruner()))
    report()


def seconds_for_everyone(ranker: Ranker) -> float:
    return timed(lambda: ranker.lists(TRAIN, 100, np.arange(TRAIN.shape[0])))[1]


def everyone() -> None:
    report(everyone=seconds_for_everyone(Ranker(None)))


def query() -> None:
    long, short = (Ranker(k if SETTINGS["index"] else None) for k in (100, 10))
    histories, medians = [row.indices.tolist() for row in HISTORY[:500]], []
    for threads in (1, os.cpu_count()):  # a lone query may do better with BLAS on every core
        with threadpool_limits(threads, "blas"):
            seconds = [timed(lambda items=items: short.lists(matrix_of([items]), 10))[1] for items in histories]
            medians.append(np.median(seconds))
    report(everyone=seconds_for_everyone(long), latency=min(medians), top_10=short.recall, top_100=long.recall)


def serve() -> None:
    """As ours does, it scores together the requests that arrive while it is busy."""
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    class Wanted(BaseModel):
        history: list[int] = []
        user_id: int | None = None
        k: int

    app, ranker, thread = FastAPI(), Ranker(10 if SETTINGS["index"] else None), ThreadPoolExecutor(1)
    waiting: list[tuple[Wanted, asyncio.Future[np.ndarray]]] = []
    draining: list[asyncio.Task[None]] = []

    def lists_for(requests: list[Wanted]) -> list[np.ndarray]:
        if requests[0].user_id is None:
            return ranker.lists(matrix_of([request.history for request in requests]), requests[0].k)
        users = np.array([request.user_id for request in requests])
        return ranker.lists(TRAIN[users], requests[0].k, users)

    async def drain() -> None:
        while waiting:
            taken, waiting[:] = waiting[:], []
            lists = await asyncio.wrap_future(thread.submit(lists_for, [request for request, _ in taken]))
            for (_, future), items in zip(taken, lists, strict=True):
                future.set_result(items)
        draining.clear()

    @app.post("/recommendations")
    async def recommend(wanted: Wanted) -> JSONResponse:
        future = asyncio.get_running_loop().create_future()
        waiting.append((wanted, future))
        if not draining:
            draining.append(asyncio.create_task(drain()))
        return JSONResponse({"items": [{"item_id": item} for item in (await future).tolist()]})

    uvicorn.run(app, host="127.0.0.1", port=SETTINGS["port"], access_log=False)


{"fit": fit, "search": search, "everyone": everyone, "query": query, "serve": serve}[JOB]()
