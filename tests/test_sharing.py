"""A copy for sharing, attacked as its receiver could: by its file, and by asking it."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from logs import hurry, planted_log, planted_pairs, table
from safetensors import safe_open
from scipy.sparse import csr_array

import gcvqae
from gcvqae.models import options_for, registry

REFUSING = ("cmn", "ease")
SMALL = {"hidden": 16, "latent": 10, "width": 16, "factors": 8, "pretraining_epochs": 1}
N_USERS = 241  # a prime, which no other size in a model is a multiple of
SECRET = ["c0-3", "c1-5", "c2-7", "c3-9"]  # nobody else likes two of these


def trained(name, log, **settings):
    small = {key: value for key, value in SMALL.items() if key in registry()[name].model_fields}
    return gcvqae.train(log, options_for(name, small), device="cpu", **settings)


def tensors(path):
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata()


def item_matrices(arrays, n_items):
    """Every items x items matrix in a file, dense or sparse."""
    for name, array in arrays.items():
        if array.shape == (n_items, n_items):
            yield array
        elif name.endswith(".columns") and len(starts := arrays[name.replace("columns", "starts")]) == n_items + 1:
            yield csr_array((arrays[name.replace("columns", "values")], array, starts), (n_items, n_items)).toarray()


@pytest.fixture(scope="module", params=[*sorted(set(registry()) - {*REFUSING, "content"}), "hybrid with no order"])
def shared(request, tmp_path_factory):
    """The full model, and the path of its copy."""
    rare = [("loner", "rare"), *((f"u{user}", "four users") for user in range(4))]
    pairs = [*planted_pairs(), *(("loner", item) for item in SECRET), *rare]
    log = gcvqae.read(table(pairs, timestamp=1.6e9 + 0.25 + 1001 * np.arange(len(pairs))), where="user_id!=banned")
    model = trained(request.param.split()[0], log.without_order() if " " in request.param else log, epochs=12)
    return model, model.save(tmp_path_factory.mktemp("shared") / "m.gcvqae", histories=False)


def test_it_holds_nothing_of_any_one_user(shared):
    model, path = shared
    arrays, metadata = tensors(path)
    assert not any(word in path.read_bytes() for word in (b"loner", b"u238", b"banned", b"four users"))
    assert "data_digest" not in metadata and len(arrays["events/item_indices"]) == 0
    users_rows = [row for array in model.saved.weights.values() for row in per_user_rows(array) if row.any()]
    assert bool(users_rows) == (model.options.name in ("cdae", "neumf", "ngcf"))
    assert not any(row.tobytes() in path.read_bytes() for row in users_rows)
    assert not any(size in (N_USERS, N_USERS + 60) for array in arrays.values() for size in array.shape)
    assert not np.isin(arrays.get("weights/time_quantiles", []), model.log.times).any()


def per_user_rows(array):
    is_per_user = array.ndim > 1 and array.shape[-2] in (N_USERS, N_USERS + 62)
    return array[..., :N_USERS, :].reshape(-1, array.shape[-1]) if is_per_user else []


def test_asking_with_a_rare_item_lists_nobodys_likes(shared):
    model, copy = shared[0], gcvqae.load(shared[1])
    if model.options.name == "sparse-ease":
        assert sorted(model.recommend(history="rare", k=4)["item_id"]) == SECRET
    assert len(copy.items) == 60
    for item in ("rare", "four users"):
        assert list(copy.recommend(history=item)) == list(copy.recommend(history=[]))


def test_no_weight_joins_items_that_few_users_like_together(shared):
    model, (arrays, _) = shared[0], tensors(shared[1])
    liked = model.log.liked[:, model.log.items.find(gcvqae.load(shared[1]).items)]
    matrices = list(item_matrices(arrays, 60))
    assert len(matrices) == {"hybrid": 2 if model.log.order == "none" else 1, "sparse-ease": 1, "slim": 1}.get(
        model.options.name, 0
    )
    for weights in matrices:
        assert weights.any() and (liked.T @ liked).toarray()[weights != 0].min() >= 5


def test_it_still_recommends_and_says_what_it_left_out(shared):
    model, copy = shared[0], gcvqae.load(shared[1])
    history = [f"c1-{item}" for item in range(5)]
    full_list, shared_list = (set(m.recommend(history=history)["item_id"]) for m in (model, copy))
    assert len(full_list & shared_list) >= 8
    assert "2 items" in copy.report.notes[-1] and "fewer than 5 users" in copy.report.notes[-1]
    assert len(model.users) == N_USERS and "rare" in model.items
    assert list(copy.for_sharing().recommend(history=history)) == list(copy.recommend(history=history))
    with pytest.raises(gcvqae.GcvqaeError, match="without histories"):
        copy.recommend("u1")


def counts_by_inverting(weights, item_counts, l2):
    """Plain EASE has (I - B) diag(P) = P, the inverse of X'X + l2 I, whose diagonal the item counts give."""
    unscaled = np.linalg.inv(np.eye(len(weights)) - weights.astype(float))
    return unscaled * ((item_counts + l2) / unscaled.diagonal())[:, None] - l2 * np.eye(len(weights))


@pytest.mark.parametrize("density", [0.08, 0.4], ids=["many rare pairs", "none"])
def test_inverting_the_weights_gives_back_no_counts(density, tmp_path):
    x = (np.random.default_rng(0).random((600, 40)) < density).astype(np.float32)
    plain = {"l2": 20, "dropout": 0, "user_damping": 0, "item_damping": 0, "sweeps": 2000, "tolerance": 0}
    model, counts = gcvqae.train(csr_array(x), options_for("sparse-ease", plain), epochs=1), x.T @ x
    exact_shares = []
    for histories in (True, False):
        (weights,) = item_matrices(tensors(model.save(tmp_path / "m.gcvqae", histories=histories))[0], 40)
        exact_shares.append(np.mean(counts_by_inverting(weights, x.sum(0), 20).round() == counts))
    assert exact_shares[0] > 0.95 and exact_shares[1] < 0.6


@pytest.mark.parametrize("name", REFUSING)
def test_weights_that_record_who_liked_what_are_refused(name, tmp_path):
    with pytest.raises(gcvqae.GcvqaeError, match="who liked what"):
        trained(name, planted_log(), epochs=1).save(tmp_path / "m.gcvqae", histories=False)
    assert not list(tmp_path.iterdir())


def test_vectors_with_more_dimensions_than_users_are_refused():
    x = csr_array((np.random.default_rng(0).random((12, 40)) < 0.6).astype(np.float32))
    with pytest.raises(gcvqae.GcvqaeError, match="learnt from 12 users"):
        gcvqae.train(x, gcvqae.models.WMF(factors=16)).for_sharing()


def test_onnx_leaves_out_the_same_and_says_so(tmp_path, capsys):
    model = trained("gcvqae", table([*planted_pairs(), ("u0", "rare")]), epochs=1)
    ids = json.loads(gcvqae.export_onnx(model, tmp_path / "m.onnx").read_text())
    rare_vector = np.array(model.item_vectors()["vector"][model.items.index("rare")], np.float32)
    assert len(ids) == 60 and "1 items that rest on fewer" in capsys.readouterr().err
    assert rare_vector.tobytes() not in (tmp_path / "m.onnx").read_bytes()


def test_no_attribute_and_no_step_from_item_to_item_is_shared(shop, monkeypatch):
    hurry(monkeypatch)
    costs = pa.array([f"secret {place % 7}" for place in range(len(shop.items))])
    log = replace(shop, catalogue=replace(shop.catalogue, attributes={"cost": costs}))
    model = trained("hybrid", log, epochs=2)
    copy = model.for_sharing()
    private = "attributes", "profiles", "borrowed", "after", "beside", "network.history_lengths"
    assert all(any(name.startswith(start) for name in model.saved.weights) for start in private)
    assert not any(name.startswith(private) for name in copy.saved.weights) and not copy.catalogue.attributes
    history = ["kettle", "grinder"]
    assert len({*copy.recommend(history=history)["item_id"]} & {*model.recommend(history=history)["item_id"]}) >= 5
    with pytest.raises(gcvqae.GcvqaeError, match="attributes"):
        trained("content", log).for_sharing()
