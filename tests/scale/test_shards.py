"""A fit to chunks, a memory map or Parquet files equals the fit to the same rows in memory."""

import json
import tracemalloc

import example_programs
import numpy as np
import pandas as pd
import pytest
from scale.synthetic_data import (
    CHAIN_INIT,
    MIXTURE_INIT,
    PLAIN_EM_OPTIONS,
    assert_fits_close,
    make_blobs,
    make_sequences,
)

import latentia
from latentia import Shards
from latentia.cli import main
from latentia.errors import InputError
from latentia.estimators import GaussianMixture
from latentia.fitting import sharding, sources

pytestmark = pytest.mark.filterwarnings("ignore:not converged")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "MAX_CHUNK_SIZE", 100)
    monkeypatch.setattr(sharding, "MAX_CACHED_BYTES", 3000)  # some chunks are cached, and the others are reloaded


@pytest.mark.parametrize("method", ["em", "hard"])
def test_heterogeneous_chunks_match_in_memory_fit(method):
    x, rng = make_blobs(400), np.random.default_rng(0)
    weights, labels = np.ones(400), np.full(400, -1)
    x[:50][rng.random((50, 2)) < 0.3], weights[50:90], labels[95], weights[100:120] = np.nan, rng.random(40), 1, 0
    chunks = [x[:50], {"x": x[50:90], "weights": weights[50:90]}, x[:0], {"x": x[90:100], "labels": labels[90:100]}]
    chunks += [{"x": x[100:120], "weights": weights[100:120]}, lambda: x[120:121], *np.array_split(x[121:], 70)]
    actual = latentia.fit("gmm", Shards(chunks), 3, init=MIXTURE_INIT, method=method, **PLAIN_EM_OPTIONS)
    expected = latentia.fit(
        "gmm", x, 3, init=MIXTURE_INIT, weights=weights, labels=labels, method=method, **PLAIN_EM_OPTIONS
    )
    assert_fits_close(actual, expected)
    assert (actual.bic, actual.score(x)) == pytest.approx((expected.bic, expected.score(x)), rel=1e-12)
    with pytest.raises(InputError, match="does not hold its data"):
        actual.decode()


def test_source_may_reuse_its_buffer():
    x, buffer = make_blobs(600), np.empty((100, 2))

    def iter_chunks():
        for part in np.split(x, 6):
            buffer[:] = part
            yield buffer

    actual, expected = latentia.fit("gmm", iter_chunks, 3), latentia.fit("gmm", x, 3)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    errors = [np.sort(fit.standard_errors()["weights"]) for fit in (actual, expected)]
    np.testing.assert_allclose(*errors, rtol=1e-3)


def test_initialization_samples_every_chunk():
    """The last cluster is small, distant, and only in the last chunk."""
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1, 90_000), rng.normal(8, 1, 60_000), rng.normal(1e4, 1, 50)])
    actual = latentia.fit("gmm", Shards(np.array_split(x, 20)), 3)
    assert actual.rows == len(x)
    np.testing.assert_allclose(np.sort(actual.params["means"]), [0, 8, 1e4], atol=0.4)


def test_distant_clusters_lose_no_precision():
    rng = np.random.default_rng(0)
    parts = [centre + rng.normal(size=(200, 2)) for centre in (1e8, 2e8)]
    actual = latentia.fit("gmm", Shards(parts), 2)
    order = np.argsort(actual.params["means"][:, 0])
    np.testing.assert_allclose(actual.params["covariances"][order], [np.cov(p.T, bias=True) for p in parts], atol=1e-7)


def test_symbols_are_counted_over_all_chunks():
    x, lengths = make_sequences(20)
    chunks = [{"x": [0, 1, 1], "lengths": [3]}, {"x": x, "lengths": lengths}]
    expected = latentia.fit("hmm", [0, 1, 1, *x], [3, *lengths], 2, init=CHAIN_INIT, **PLAIN_EM_OPTIONS)
    assert_fits_close(latentia.fit("hmm", Shards(chunks), None, 2, init=CHAIN_INIT, **PLAIN_EM_OPTIONS), expected)


def test_user_program_matches_in_memory_fit():
    x, y = make_blobs(60).T.copy()
    chunks = Shards([{"x": x[:25], "y": y[:25]}, {"x": x[25:], "y": y[25:]}])
    options = PLAIN_EM_OPTIONS | {"max_iter": 2}
    assert_fits_close(
        latentia.fit(example_programs.line_mixture, chunks, **options),
        latentia.fit(example_programs.line_mixture, x, y, **options),
    )


def test_memory_map_matches_in_memory_fit(small_chunks, tmp_path):
    (symbols, lengths), x = make_sequences(40), make_blobs(700).astype(np.float32)
    x[::9, 1] = np.nan
    for model, data, rest, options in (
        ("gmm", x, [3], {"init": MIXTURE_INIT, "weights": np.arange(700) % 3}),
        (
            "hmm",
            symbols,
            [lengths, 2],
            {"init": CHAIN_INIT, "weights": np.arange(40) % 3, "labels": (symbols == 3) * 2 - 1},
        ),
    ):
        np.save(tmp_path / model, data)
        actual = latentia.fit(
            model, np.load(tmp_path / f"{model}.npy", mmap_mode="r"), *rest, **options, **PLAIN_EM_OPTIONS
        )
        assert actual.bound is None
        assert_fits_close(actual, latentia.fit(model, data, *rest, **options, **PLAIN_EM_OPTIONS))


def test_memory_map_error_names_the_row(small_chunks, tmp_path):
    x = make_blobs(700)
    x[123] = np.inf
    np.save(tmp_path / "x", x)
    with pytest.raises(InputError, match=r"counting from 1 at row 101: .*row 24 "):
        latentia.fit("gmm", np.load(tmp_path / "x.npy", mmap_mode="r"), 3)


def test_estimator_does_not_copy_large_memory_map(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "MAX_CHUNK_SIZE", 50_000)
    monkeypatch.setattr(sharding, "MAX_CACHED_BYTES", 100_000)
    np.save(tmp_path / "x", make_blobs(1_500_000).astype(np.float32))
    x, model = np.load(tmp_path / "x.npy", mmap_mode="r"), GaussianMixture(3, n_init=1, max_iter=1, random_state=0)
    model.fit(make_blobs(3000))
    tracemalloc.start()
    model.fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.size / 2


def test_parquet_matches_in_memory_fit(small_chunks, tmp_path):
    x = make_blobs(500)
    x[7, 1] = np.nan
    frame = pd.DataFrame(
        {"a": x[:, 0], "name": "text", "b": x[:, 1], "w": np.arange(500) % 4}, index=np.arange(500) ** 2
    )
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=30)
    actual = latentia.fit(
        "gmm", Shards.parquet(tmp_path / "t.parquet", weights="w"), 3, init=MIXTURE_INIT, **PLAIN_EM_OPTIONS
    )
    assert_fits_close(actual, latentia.fit("gmm", x, 3, weights=frame.w, init=MIXTURE_INIT, **PLAIN_EM_OPTIONS))
    assert actual.score(frame[["b", "a"]]) == actual.score(x)


def test_sequences_may_span_row_groups_and_files(small_chunks, tmp_path):
    x, lengths = make_sequences(40)
    frame = pd.DataFrame({"id": [f"s{n}" for n in np.repeat(np.arange(40), lengths)], "x": x})
    for number, rows in enumerate(np.array_split(np.arange(len(x)), 12)):
        frame.iloc[rows].to_parquet(tmp_path / f"part.{number}.parquet", row_group_size=25)
    actual = latentia.fit(
        "hmm", Shards.parquet(tmp_path, "x", sequence="id"), None, 2, init=CHAIN_INIT, **PLAIN_EM_OPTIONS
    )
    assert_fits_close(actual, latentia.fit("hmm", x, lengths, 2, init=CHAIN_INIT, **PLAIN_EM_OPTIONS))


def test_command_fits_parquet_and_csv_identically(small_chunks, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, lengths = make_sequences(40)
    frame = pd.DataFrame({"row": np.arange(len(x)), "id": np.repeat(np.arange(40), lengths), "x": x})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet", row_group_size=100)
    printed = []
    for table in "t.csv", "t.parquet":
        assert main(["fit", "hmm", table, "-k", "2", "--sequence", "id", "--json", "--save", "saved"]) == 0
        printed.append(json.loads(capsys.readouterr().out))
        assert main(["predict", "saved", "t.csv"]) == 0
        printed[-1]["lines"] = capsys.readouterr().out.count("\n")
    assert printed[1]["log_likelihood"] == pytest.approx(printed[0]["log_likelihood"], abs=1e-5)
    assert all(printed[0][key] == printed[1][key] for key in ("columns", "symbols", "rows", "lines"))


@pytest.mark.parametrize("model", ["mixture --columns flag,word --family categorical", "gmm --columns x --method vb"])
def test_parquet_and_csv_predictions_match(tmp_path, monkeypatch, capsys, model):
    monkeypatch.chdir(tmp_path)
    x = np.where(np.arange(60) == 7, np.nan, make_blobs(60)[:60, 0])
    frame = pd.DataFrame({"x": x, "flag": np.arange(60) % 3 == 0, "word": ["a, b", "=c", None, "d"] * 15})
    frame.to_parquet("t.parquet", row_group_size=25)
    frame.astype({"flag": int}).to_csv("t.csv", index=False)
    name, *flags = model.split()
    assert main(["fit", name, "t.parquet" if "vb" in flags else "t.csv", "-k", "2", *flags, "--save", "saved"]) == 0
    capsys.readouterr()
    printed = [(main(["predict", "saved", table]), capsys.readouterr().out) for table in ("t.csv", "t.parquet")]
    assert printed[0] == printed[1] and printed[0][1].count("\n") == 61


def test_invalid_shards_are_rejected():
    x = make_blobs(20)
    one_shot_iterator, frame = iter([x, x]), pd.DataFrame(x, columns=["a", "b"])
    for source, options, message in (
        (iter([x]), {}, "only once"),
        (lambda: one_shot_iterator, {}, "2 chunks and then 0"),
        (Shards([]), {}, "no rows"),
        (Shards([x, x[:, :1]]), {}, "differ in their parameters"),
        (Shards([frame, frame[["b", "a"]]]), {}, "differ in their columns"),
        (Shards([x, x + np.inf]), {}, "chunk 2: .*row 1"),
        (Shards([(x, x)]), {}, "a dict"),
        (Shards([x]), {"weights": np.ones(20)}, "its own weights"),
        (Shards([x]), {"method": "map"}, "in memory"),
        (Shards([x]), {"engine": "pyro"}, "fast engine"),
        (x, {"client": "an address"}, "Client"),
    ):
        with pytest.raises(InputError, match=message):
            latentia.fit("gmm", source, 2, **options)
    with pytest.raises(InputError, match="whole sequences"):
        latentia.fit("hmm", Shards([[0, 1, 1]]), None, 2)


def test_invalid_parquet_tables_are_rejected(tmp_path):
    path = tmp_path / "t.parquet"
    columns = {"x": [0, 1, 0], "word": ["a", "b", "a"], "incomplete": [1, None, 2], "one": 1, "w": [1, 1, 2]}
    pd.DataFrame(columns).to_parquet(path)
    for column, roles, message in (
        ("x", {"sequence": "word"}, "sequence a are not together"),
        ("x", {"sequence": "incomplete"}, "row 2, column 'incomplete'"),
        ("x", {"sequence": "one", "weights": "w"}, "row 3: a sequence needs one weight"),
        ("word", {"sequence": "one"}, "not numbers"),
        ("y", {"sequence": "one"}, "no column 'y'"),
    ):
        with pytest.raises(InputError, match=message):
            latentia.fit("hmm", Shards.parquet(path, column, **roles), None, 2)
    path.write_bytes(path.read_bytes()[:-20])
    for unusable in path, tmp_path / "absent.parquet":
        with pytest.raises(InputError, match="cannot be read as Parquet"):
            latentia.fit("gmm", unusable, 2)
