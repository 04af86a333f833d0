import shutil
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import compute_q2, make_correlated_rows

from qopt_vq import compress, load
from qopt_vq.cli import main

X, Y = make_correlated_rows(300, 4), make_correlated_rows(300, 3, seed=1)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_cli(command, expected_status=0):
        exit_status, text = main(command.split()), "".join(capsys.readouterr())
        assert exit_status == expected_status, text
        return text

    return run_cli


def run_round_trip(run_cli, source, restored, options=""):
    return "".join(
        map(
            run_cli,
            [
                f"compress {source} a.qvq {options}",
                f"verify a.qvq {source}",
                f"decompress a.qvq {restored}",
            ],
        )
    )


def write_opaque_attribute(node, name):
    kind = h5py.h5t.create(h5py.h5t.OPAQUE, 3)
    kind.set_tag(b"checksum")
    attribute = h5py.h5a.create(node.id, name, kind, h5py.h5s.create_simple((1,)))
    attribute.write(np.frombuffer(b"a\0c", "V3"), kind)


def read_opaque_attribute(node, name):
    attribute = node.attrs.get_id(name)
    attribute.read(value := np.empty(1, "V3"), attribute.get_type())
    return attribute.get_type().get_tag(), value.tobytes()


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}])
def test_decompress_hdf5_restores_entire_file(run_cli, options):
    storage_options = {
        "chunks": (70, 3),
        "compression": "gzip",
        "fletcher32": True,
        "shuffle": True,
    }
    with h5py.File("x.bin", "w", **options) as file:
        file["run/x"] = X.astype(">f8")
        file.create_dataset("run/y", data=Y, maxshape=(None, 3), fillvalue=-9999, **storage_options)
        file["pairs"] = make_correlated_rows(300, 4, 2).view([("re", "f8"), ("im", "f8")])
        file["t"], file["names"], file["nothing"] = np.arange(4.0), ["a", "é"], h5py.Empty("f8")
        file["t"].make_scale("time")
        file["run/x"].dims[1].attach_scale(file["t"])
        file["soft"], file["hard"] = h5py.SoftLink("/run/x"), file["run/y"]
        file["away"] = h5py.ExternalLink("other.h5", "/")
        file.create_group("empty").attrs.update(unit=b"\xb5m", to=file["t"].ref)
        write_opaque_attribute(file, b"sum")
    assert "away in x.bin only point to other files" in run_round_trip(
        run_cli, "x.bin", "y.h5", "--samples *"
    )
    with h5py.File("y.h5") as file:
        assert 0 < compute_q2(X, file["soft"][:]) < 2e-3
        assert compute_q2(Y, file["run/y"][:]) < 2e-3
        assert 0 < compute_q2(make_correlated_rows(300, 4, 2), file["pairs"][:].view("f8")) < 2e-3
        y = file["hard"]
        assert (y == file["run/y"], y.chunks, y.fillvalue) == (True, (70, 3), -9999)
        assert file["run/x"].dims[1]["time"][:].tolist() == [0, 1, 2, 3]
        assert file[file["empty"].attrs["to"]] == file["t"]
        assert file["empty"].attrs["unit"].encode(errors="surrogateescape") == b"\xb5m"
        assert read_opaque_attribute(file, "sum") == (b"checksum", b"a\0c")
        assert file["names"].asstr()[:].tolist() == ["a", "é"]
    assert load("a.qvq")["t"].decode().tolist() == [0, 1, 2, 3]
    assert "run/x" in run_cli("info a.qvq")


def test_compress_single_dataset_preserves_opaque_attributes_and_compounds(run_cli):
    with h5py.File("x.h5", "w") as file:
        file["c"], file["other"] = X.view([("real", "f8"), ("imag", "f8")]), Y
        file["c"].attrs["unit"] = b"\xb5m"
        write_opaque_attribute(file["c"], b"sum")
    run_cli("compress x.h5 a.qvq --dataset c")
    run_cli("decompress a.qvq y.h5")
    assert compute_q2(X, load("a.qvq").decode().view(float)) < 2e-3
    with h5py.File("y.h5") as file:
        assert file["c"].attrs["unit"].encode(errors="surrogateescape") == b"\xb5m"
        assert read_opaque_attribute(file["c"], "sum") == (b"checksum", b"a\0c")
    assert "other" in run_cli("verify a.qvq x.h5", 1)


def test_decompress_preallocated_dataset_stays_sparse(run_cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (400_000, 4), "f8", chunks=(100, 4))[:300] = X
        file.create_group("notes").attrs["seed"] = 7
    run_round_trip(run_cli, "x.h5", "y.h5")
    assert load("a.qvq").shape == (400_000, 4)
    with h5py.File("y.h5") as file:
        assert compute_q2(X, file["x"][:300]) < 2e-3
        assert not file["x"][300:].any()
        assert (file["x"].id.get_num_chunks(), file["notes"].attrs["seed"]) == (3, 7)


@pytest.mark.parametrize(
    ("change", "expected_name"),
    [
        (lambda file: file["y"].attrs.update(beta=6.1), "beta"),
        (lambda file: file.create_group("more"), "more"),
        (lambda file: file["n"].write_direct(np.arange(1, 4)), "n"),
        (lambda file: file["x"].write_direct(X + 0.3 * X.std(axis=0)), "x"),
        (lambda file: file.pop("x"), "x"),
    ],
)
def test_verify_modified_hdf5_fails_and_names_change(run_cli, change, expected_name):
    with h5py.File("x.h5", "w") as file:
        file["x"], file["y"], file["n"] = X, Y, np.arange(3)
        file["y"].attrs["beta"] = 6.0
    run_cli("compress x.h5 a.qvq --samples *")
    with h5py.File("x.h5") as file, h5py.File("copy.h5", "w") as copy:
        for name in "nyx":
            file.copy(name, copy)
    run_cli("verify a.qvq copy.h5")
    with h5py.File("x.h5", "r+") as file:
        change(file)
    assert any(
        expected_name in line
        for line in run_cli("verify a.qvq x.h5", 1).splitlines()
        if "FAILS" in line
    )


def test_verify_modified_array_or_table_fails(run_cli, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(tag=["p", "n"] * 150)
    for name, data in [("x", X), ("short", X[1:]), ("other", X[::-1])]:
        np.save(name, data)
    frame.to_csv("t.csv", index=False)
    (tmp_path / "noted.csv").write_text("# a note\n" + frame.to_csv(index=False))
    frame.assign(tag="p").to_csv("retagged.csv", index=False)
    for matching_file, *mismatching_files in [
        ("x.npy", "short.npy", "other.npy"),
        ("t.csv", "noted.csv", "retagged.csv"),
    ]:
        run_cli(f"compress {matching_file} a.qvq --force")
        run_cli(f"verify a.qvq {matching_file}")
        assert all("FAILS" in run_cli(f"verify a.qvq {name}", 1) for name in mismatching_files)


def test_decompress_npz_restores_pickled_entries(run_cli):
    np.savez("x.npz", x=np.asfortranarray(X), y=Y, n=np.arange(300), run={"beta": 6}, by="é")
    run_round_trip(run_cli, "x.npz", "y.npz", "--samples *")
    restored = np.load("y.npz", allow_pickle=True)
    assert 0 < compute_q2(X, restored["x"]) < 2e-3
    assert (np.isfortran(restored["x"]), restored["n"].tolist()) == (True, list(range(300)))
    assert (restored["run"].item(), restored["by"]) == ({"beta": 6}, "é")
    assert "Left out run.npy" in run_cli("decompress a.qvq y.h5")
    assert "cannot hold" in run_cli("decompress a.qvq y.npy", 1)
    shutil.copy("x.npz", "more.npz")
    with zipfile.ZipFile("more.npz", "a") as file:
        file.writestr("README", "text")
    run_cli("verify a.qvq more.npz", 1)


def test_decompress_gvar_tags_of_different_width_round_trip(run_cli, tmp_path):
    import gvar

    lines = ["# a run"]
    for x, y in zip(X.tolist(), (1e-18 * Y).tolist(), strict=True):
        lines += [f"pion {' '.join(map(str, x))}", f"small {y}", f"plaq {x[0] * x[1]}"]
    (tmp_path / "x.data").write_text("\n".join([*lines, "once 1 2", "# end"]))
    run_round_trip(run_cli, "x.data", "y.txt")
    restored = gvar.dataset.Dataset("y.txt")
    assert 0 < compute_q2(X, np.array(restored["pion"])) < 2e-3
    assert compute_q2(1e-18 * Y, np.array(restored["small"])) < 2e-3
    starts = [line.split()[0] for line in (tmp_path / "y.txt").read_text().splitlines()]
    assert starts == ["#", *["pion", "small", "plaq"] * 300, "once", "#"]
    (tmp_path / "cut.data").write_text("\n".join([*lines, "pion 1.5 2"]))
    assert "line 902 has 3 fields" in run_cli("compress cut.data b.qvq", 1)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_decompress_netcdf_is_readable_by_arviz(run_cli, engine):
    import arviz
    import netCDF4

    rng = np.random.default_rng(0)
    data = arviz.from_dict(
        {
            "posterior": {"tau": np.exp(X[:, 0]).reshape(2, 150), "theta": Y.reshape(2, 150, 3)},
            "sample_stats": {"diverging": rng.random((2, 150)) < 0.1},
            "observed_data": {"y": rng.normal(size=(900, 4))},
        },
        coords={"school": list("abc")},
        dims={"theta": ["school"]},
    )
    data.to_netcdf("x.nc", engine=engine)
    run_round_trip(run_cli, "x.nc", "y.nc")
    restored = arviz.from_netcdf("y.nc")
    assert restored.observed_data.identical(data.observed_data)
    assert restored.sample_stats.identical(data.sample_stats)
    before, after = (arviz.summary(item, round_to="none") for item in (data, restored))
    assert 0 < (after - before)[["mean", "sd"]].abs().div(before["sd"], axis=0).max().max() < 0.02
    with netCDF4.Dataset("y.nc") as file:
        assert file["posterior/theta"].dimensions == ("chain", "draw", "school")
    run_cli("compress x.nc one.qvq --dataset posterior/theta")
    assert len(load("one.qvq")) == 300


def test_decompress_emcee_backend_can_resume(run_cli):
    import emcee

    def make_sampler(path):
        return emcee.EnsembleSampler(
            40, 2, lambda x: -x @ x, backend=emcee.backends.HDFBackend(path)
        )

    first = make_sampler("x.h5")
    first.random_state = np.random.RandomState(0).get_state()
    for _ in zip(range(20), first.sample(X[:40, :2], iterations=50), strict=False):
        pass
    run_round_trip(run_cli, "x.h5", "y.h5")
    second, chain = make_sampler("y.h5"), first.get_chain()
    assert 0 < compute_q2(chain.reshape(-1, 2), second.get_chain(flat=True)) < 2e-3
    assert np.array_equal(second.acceptance_fraction, first.acceptance_fraction)
    e = load("a.qvq")["mcmc/chain"].estimate(lambda x: x, start=5, bins=5, correct=False)
    assert e.value == pytest.approx(second.get_chain(flat=True, discard=5).mean(axis=0))
    second.run_mcmc(None, 1)


def test_decompress_cmdstan_csv_preserves_comments_and_draws(run_cli, tmp_path):
    frame = pd.DataFrame(X, columns=["lp__", "energy__", "beta.1", "beta.2"]).assign(divergent__=0)
    header, *rows = frame.to_csv(index=False).splitlines()
    configuration = [
        "# model = m",
        "#     num_warmup = 100",
        "#     save_warmup = 1",
        "#     thin = 1",
    ]
    lines = [*configuration, header, *rows[:100], "# Adaptation terminated", *rows[100:], "# "]
    (tmp_path / "x.csv").write_text("\n".join(lines))
    run_round_trip(run_cli, "x.csv", "y.csv")
    # Stan's readers take the warm-up count from the comments, and the draws from the other lines.
    restored = (tmp_path / "y.csv").read_text().splitlines()
    assert restored[:5] == [*configuration, header]
    assert restored[105] == "# Adaptation terminated"
    draws = pd.read_csv("y.csv", comment="#")[100:]
    assert 0 < compute_q2(X[100:, 2:], draws[["beta.1", "beta.2"]].to_numpy()) < 4e-3


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_append_new_rows_extends_bundle(run_cli, suffix):
    def save_input(name, rows, beta=6.0):
        arrays = {"x": X[rows], "y": Y[rows], "n": np.arange(300)[rows], "beta": beta}
        if suffix == "npz":
            return np.savez(name, **arrays)
        with h5py.File(f"{name}.h5", "w") as file:
            file.update({key: value for key, value in arrays.items() if key != "y"})
            file.create_dataset(
                "y", data=Y[rows], maxshape=(None, 3), chunks=(64, 3), compression=1
            )
            file["x"].attrs["mass"] = 0.1

    save_input("first", slice(200))
    save_input("second", slice(200, 300))
    save_input("other", slice(200, 300), beta=6.1)
    save_input("all", slice(300))
    run_cli(f"compress first.{suffix} a.qvq --samples *")
    before = load("a.qvq")["x"].decode()
    assert "'beta' has changed" in run_cli(f"append a.qvq other.{suffix}", 1)
    run_cli(f"append a.qvq second.{suffix}")
    run_cli(f"verify a.qvq all.{suffix}")
    run_cli(f"decompress a.qvq y.{suffix}")
    with (np.load if suffix == "npz" else h5py.File)(f"y.{suffix}") as restored:
        assert np.array_equal(restored["x"][:200], before)
        assert compute_q2(Y, restored["y"][:]) < 2e-3
        assert restored["n"][:].tolist() == list(range(300))


@pytest.mark.parametrize("suffix", ["h5", "nc", "npz", "npy", "csv", "dat"])
def test_append_extended_original_adds_only_new_rows(run_cli, tmp_path, suffix):
    def save_input(rows, x=X):
        x, y = x[:rows], Y[:rows]
        if suffix == "h5":
            with h5py.File("x.h5", "w") as file:
                file.update(x=x, y=y, n=np.arange(rows))
                file["link"] = file["x"]
        elif suffix == "nc":
            import xarray

            arrays = {"x": (("n", "t"), x), "y": (("n", "u"), y)}
            xarray.Dataset(arrays, {"n": np.arange(rows)}).to_netcdf("x.nc")
        elif suffix == "npz":
            np.savez("x", x=x, y=y, n=np.arange(rows))
        elif suffix == "npy":
            np.save("x", x)
        elif suffix == "csv":
            pd.DataFrame(x, columns=list("abcd")).assign(by="me").to_csv("x.csv", index=False)
        else:
            lines = (f"x {a}\ny {b}\n" for a, b in zip(x.tolist(), y.tolist(), strict=True))
            (tmp_path / "x.dat").write_text("".join(lines))

    save_input(200)
    run_cli(f"compress x.{suffix} a.qvq" + " --samples *" * (suffix in ("h5", "nc", "npz")))
    assert "no rows that the archive lacks" in run_cli(f"append a.qvq x.{suffix}", 1)
    save_input(300, X + (np.arange(300) == 7)[:, None])
    assert "some have changed" in run_cli(f"append a.qvq x.{suffix}", 1)
    save_input(300)
    run_cli(f"append a.qvq x.{suffix}")
    run_cli(f"verify a.qvq x.{suffix}")
    run_cli(f"decompress a.qvq y.{suffix}")
    restored = load("a.qvq").decode()
    if isinstance(restored, dict):
        restored = restored["link" if suffix == "h5" else "x"]
    assert 0 < compute_q2(X, restored) < 2e-3


def test_append_emcee_backend_accepts_same_or_separate_file(run_cli):
    import emcee

    def run_sampler(path, start, steps):
        backend = emcee.backends.HDFBackend(path)
        np.random.seed(0)  # noqa: NPY002 (emcee copies this state)
        emcee.EnsembleSampler(60, 2, lambda x: -x @ x, backend=backend).run_mcmc(start, steps)
        return backend

    first = run_sampler("x.h5", X[:60, :2], 20)
    run_cli("compress x.h5 a.qvq")
    run_sampler("x.h5", None, 8)
    assert "new file's" not in run_cli("append a.qvq x.h5")
    run_cli("verify a.qvq x.h5")
    second = run_sampler("more.h5", first.get_last_sample(), 7)
    run_cli("append a.qvq more.h5")
    run_cli("decompress a.qvq y.h5")
    restored = emcee.backends.HDFBackend("y.h5")
    chain = np.concatenate([item.get_chain(flat=True) for item in (first, second)])
    assert 0 < compute_q2(chain, restored.get_chain(flat=True)) < 2e-3
    assert np.array_equal(restored.accepted, first.accepted + second.accepted)
    assert np.array_equal(restored.random_state[1], second.random_state[1])
    before = restored.get_chain()
    run_sampler("y.h5", None, 5)
    run_cli("append a.qvq y.h5")
    after = load("a.qvq")["mcmc/chain"].decode()
    assert (len(after), np.array_equal(after[:35], before)) == (40, True)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_append_arviz_file_accepts_more_draws_and_chains(run_cli, engine):
    import arviz
    import netCDF4

    theta, diverging = Y.reshape(3, 100, 3), X[:, 0].reshape(3, 100) > 3.5

    def save_input(chains, draws):
        groups = {
            "posterior": {"theta": theta[chains, draws]},
            "sample_stats": {"diverging": diverging[chains, draws]},
            "prior": {"x": X[None, :60]},
            "observed_data": {"y": X[:60, 0]},
        }
        data = arviz.from_dict(groups)
        for group in data.values():
            group.attrs.clear()  # each has its time of creation
        data.to_netcdf("x.nc", engine=engine)

    save_input(slice(2), slice(60))
    run_cli("compress x.nc a.qvq")
    for chains, draws in [(slice(2), slice(80)), (slice(2), slice(80, 100)), ([2], slice(100))]:
        save_input(chains, draws)
        run_cli("append a.qvq x.nc")
    save_input(slice(3), slice(100))
    run_cli("verify a.qvq x.nc")
    run_cli("decompress a.qvq y.nc")
    restored = arviz.from_netcdf("y.nc")
    assert 0 < compute_q2(Y, restored.posterior["theta"].to_numpy().reshape(-1, 3)) < 2e-3
    assert restored.sample_stats.identical(arviz.from_netcdf("x.nc").sample_stats)
    assert restored.prior["x"].shape == (1, 60, 4)
    with netCDF4.Dataset("y.nc") as file:
        assert file["posterior/theta"].dimensions[:2] == ("chain", "draw")
        assert file["posterior/draw"][:].tolist() == list(range(100))


def test_compress_paired_gvar_tags_preserves_difference(run_cli, tmp_path):
    import gvar

    perturbed = X + 1e-3 * make_correlated_rows(300, 4, seed=3)
    lines = [f"a {a}\nb {b}\n" for a, b in zip(X.tolist(), perturbed.tolist(), strict=True)]
    (tmp_path / "x.dat").write_text("".join(lines[:-1]))
    (tmp_path / "last.dat").write_text(lines[-1])
    run_round_trip(run_cli, "x.dat", "y.csv")
    assert pd.read_csv("y.csv", header=None).shape == (598, 5)
    run_cli("append a.qvq last.dat")
    run_cli("decompress a.qvq y.dat")
    restored = gvar.dataset.Dataset("y.dat")
    assert 0 < compute_q2(perturbed - X, np.subtract(restored["b"], restored["a"])) < 2e-3
    run_cli("compress x.dat table.qvq --separator space")
    run_cli("verify table.qvq x.dat")
    assert load("table.qvq").shape == (598, 4)


def test_compress_tagged_tsv_with_empty_cells_preserves_columns(run_cli, tmp_path):
    (tmp_path / "x.tsv").write_text("a\t\t1.5\nb\t2.5\t3.5\n" * 3)
    run_round_trip(run_cli, "x.tsv", "y.tsv")
    np.testing.assert_equal(load("a.qvq").decode()[:2], [[np.nan, 1.5], [2.5, 3.5]])


def test_compress_coordinates_stay_lossless_and_verify_ignores_hard_links(run_cli):
    import xarray

    data = xarray.Dataset({"x": (("n", "t"), X)}, {"place": (("n", "u"), Y)})
    assert np.array_equal(compress(data)["place"].decode(), Y)
    data.to_netcdf("x.nc")
    with h5py.File("x.nc", "r+") as file:
        file["z"] = file["x"]
    run_cli("compress x.nc a.qvq")
    assert list(load("a.qvq").coded) == ["x"]
    with h5py.File("x.nc", "r+") as file:
        file.attrs["beta"] = 6
    assert "archive: attribute beta of /\n" in run_cli("verify a.qvq x.nc", 1)
    run_cli("compress x.nc b.qvq --samples /place")
    assert list(load("b.qvq").coded) == ["place"]
