"""implicit's ALS: fit and rank, or serve behind the same stack as ours."""

import os

import numpy as np
from common import FOLDER, HISTORY, JOB, SETTINGS, TRAIN, report, timed
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

threadpool_limits(1, "blas")  # as implicit advises


def top_ten(model: AlternatingLeastSquares, items: list[int]) -> tuple[np.ndarray, np.ndarray]:
    history = csr_matrix((np.ones(len(items), np.float32), items, [0, len(items)]), shape=(1, TRAIN.shape[1]))
    return model.recommend(0, history, N=10, recalculate_user=True)


if JOB == "fit":
    model = AlternatingLeastSquares(random_state=0, **{"iterations": 15} | SETTINGS)
    _, fit = timed(lambda: model.fit(TRAIN, show_progress=False))
    model.save(FOLDER / "als.npz")
    np.save(FOLDER / "lists.npy", model.recommend(np.arange(HISTORY.shape[0]), HISTORY, 100, recalculate_user=True)[0])
    report(fit=fit)
elif JOB == "query":
    model = AlternatingLeastSquares.load(FOLDER / "als.npz")
    _, everyone = timed(lambda: model.recommend(np.arange(TRAIN.shape[0]), TRAIN, N=100))
    histories, medians = [row.indices.tolist() for row in HISTORY[:500]], []
    for threads in (1, os.cpu_count()):  # a lone query may do better with BLAS on every core
        with threadpool_limits(threads, "blas"):
            medians.append(np.median([timed(lambda items=items: top_ten(model, items))[1] for items in histories]))
    report(everyone=everyone, latency=min(medians))
else:
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    class Wanted(BaseModel):
        history: list[int]
        k: int

    app, model = FastAPI(), AlternatingLeastSquares.load(FOLDER / "als.npz")

    @app.post("/recommendations")
    def recommend(wanted: Wanted) -> JSONResponse:
        items, scores = top_ten(model, wanted.history)
        return JSONResponse(
            {"items": [{"item_id": int(i), "score": float(s)} for i, s in zip(items, scores, strict=True)]}
        )

    uvicorn.run(app, host="127.0.0.1", port=SETTINGS["port"], access_log=False)
