"""`save` and `load`: what comes back, and what is refused."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_runs import assert_identical, contents

import pdesolve as ps
from pdesolve.results.storage.folder import _identify

MODEL, START, TIMES = ps.Langevin("x^2/2"), ps.Gaussian(1, 0.25, velocity_cov=0.25), [0.5, 1]
FLUID = ps.Hydrodynamic(MODEL)
HARMONIC = ps.Potential("k*(x - a)^2/2", gradient="k*(x - a)", parameters={"k": 2, "a": 0.5})


@pytest.fixture(scope="module")
def solution():
    return ps.solve(MODEL, START, TIMES, observables={"énergie": "v^2/2", "mean": lambda x: x})


@pytest.fixture
def stored(solution, tmp_path):
    solution.save(tmp_path / "run")
    return tmp_path / "run"


RESULTS = {
    "position": lambda: ps.solve(ps.Langevin(HARMONIC, preconditioner=[[2]]), START, TIMES, keep="position"),
    "moments": lambda: ps.solve(MODEL, START, TIMES, keep="moments", dt=0.1, order=9),
    "plane": lambda: ps.solve(ps.Langevin("x^2 + y^2"), ps.Gaussian([1, 0], 0.5), 0.1, tol=1e-2),
    "exact": lambda: ps.exact(ps.Langevin(HARMONIC, preconditioner="covariance"), START, TIMES),
    "exact overdamped": lambda: ps.exact(ps.Overdamped("x^2 + y^2", temperature=2), ps.Gaussian([1, 0], 1), TIMES),
    "overdamped": lambda: ps.solve(ps.Overdamped(HARMONIC), START, TIMES),
    "isothermal": lambda: ps.solve(ps.Hydrodynamic(MODEL, closure="isothermal", drag=2), START, TIMES, keep="position"),
    "past a crossing": lambda: ps.solve(FLUID, START, [1, 2.5]),
    "exact flow": lambda: ps.exact(FLUID, ps.Gaussian(1, 1, velocity="1 - x/2"), TIMES),
    "flow from a kinetic snapshot": lambda: ps.solve(FLUID, ps.solve(MODEL, START, 1).at(1), 1.1, tol=1e-2),
    "from a snapshot": lambda: ps.solve(MODEL, ps.solve(MODEL, START, 1).at(1), 2),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_solution_comes_back_bit_for_bit_and_saves_again(name, tmp_path):
    original = RESULTS[name]()
    original.save(tmp_path / "a")
    ps.load(tmp_path / "a").save(str(tmp_path / "b" / "nested"))
    loaded = ps.load(tmp_path / "b" / "nested")
    assert_identical(loaded, original)
    np.testing.assert_array_equal(loaded.relative_entropy, original.relative_entropy)
    loaded.save(tmp_path / "a")  # it is still the same problem


STARTS = {
    "mixture": lambda: ps.Mixture([START, ps.Uniform(0, 1, velocity="-x"), ps.Gaussian(2, 1)], [1, 2, 4]),
    "density": lambda: ps.Density("1 - x^2", (-1, 1), velocity=2, velocity_cov=3),
    "snapshot": lambda: ps.solve(MODEL, START, 0.2).at(0.2),
    "marginal": lambda: ps.solve(MODEL, START, 0.2).at(0.2).marginal("x"),
    "equilibrium": lambda: ps.equilibrium(ps.Langevin("x^4", temperature=0.5)),
    "flow": lambda: ps.solve(FLUID, START, 0.2).at(0.2),
    "exact laws": lambda: ps.Mixture([ps.exact(model, START, 0.2).at(0.2) for model in (MODEL, FLUID)]),
    "array": lambda: np.linspace(-1, 1, 400)[:, None],
    "ensemble": lambda: ps.simulate(MODEL, START, 0.2, 400, seed=1).at(0.2),
}


@pytest.mark.parametrize("name", STARTS)
def test_particles_come_back_with_their_start(name, tmp_path):
    model = ps.Langevin("x^4", temperature=0.7, preconditioner="covariance")
    original = ps.simulate(model, STARTS[name](), TIMES, 400, seed=0, replicas=2, correction=True, dt=0.1)
    original.save(tmp_path)
    loaded = ps.load(tmp_path)
    assert repr(loaded) == repr(original)
    np.testing.assert_array_equal(loaded.at(0.5).velocity, original.at(0.5).velocity, strict=True)
    for ours, theirs in zip(loaded.problem.parts, original.problem.parts, strict=True):
        assert ours.weight == pytest.approx(theirs.weight, rel=1e-14)
        np.testing.assert_array_equal(*(part.draw(9, np.random.default_rng(0)) for part in (ours, theirs)))


@pytest.mark.parametrize("model", [ps.Overdamped("x^2 + y^2"), ps.Hydrodynamic(ps.Langevin("x^2 + y^2"))])
def test_the_particles_of_the_other_models_come_back(model, tmp_path):
    original = ps.simulate(model, ps.Gaussian([0, 1], 1), TIMES, 20, seed=0)
    original.save(tmp_path)
    assert ps.load(tmp_path).to_xarray().identical(original.to_xarray())


def test_a_study_comes_back_and_is_not_overwritten(tmp_path):
    study = ps.particle_limit(MODEL, START, 0.1, sizes=[8, 16, 32], replicas=50, seed=0)
    for _ in range(2):
        study.save(tmp_path)
    loaded = ps.load(tmp_path)
    assert type(loaded) is type(study) and loaded.to_dict() == study.to_dict() and repr(loaded) == repr(study)
    assert xarray.load_dataset(tmp_path / "table.nc").equals(study.to_xarray())
    with pytest.raises(ps.StorageError, match="not overwritten"):
        ps.particle_limit(MODEL, START, 0.1, sizes=[8, 16, 32], replicas=50, seed=1).save(tmp_path)


def test_particles_of_another_seed_do_not_overwrite(tmp_path):
    for _ in range(2):
        ps.simulate(MODEL, START, 1, 50, seed=0).save(tmp_path)
    with pytest.raises(ps.StorageError, match="not overwritten"):
        ps.simulate(MODEL, START, 1, 50, seed=1).save(tmp_path)
    assert ps.load(tmp_path).at(1).position.shape == (50, 1)


def test_a_loaded_run_is_compared_continued_and_pickled_like_the_original(tmp_path):
    model = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
    original, particles = ps.solve(model, START, TIMES), ps.simulate(model, START, TIMES, 2000, seed=0)
    original.save(tmp_path)
    loaded = ps.load(tmp_path, verify=False)
    assert ps.compare(loaded, particles).p_shape.tolist() == ps.compare(original, particles).p_shape.tolist()
    assert_identical(ps.solve(loaded.model, loaded.at(1), 2), ps.solve(model, original.at(1), 2))
    assert_identical(ps.solve(loaded.model, loaded.start, TIMES, path=tmp_path), original)
    assert_identical(pickle.loads(pickle.dumps(loaded)), original)


def test_xarray_opens_every_frame(solution, stored):
    for file, t in zip(sorted(stored.glob("*.nc")), TIMES, strict=True):
        with xarray.open_dataset(file) as frame:
            assert frame.time == t and frame.format_version == 1 and frame.density.dims == ("x1", "v1")
            assert json.loads(frame.problem)["model"]["potential"]["field"] == "x^2/2"
            mean = (frame.x1 * frame.density).integrate(["x1", "v1"])
            assert mean == pytest.approx(ps.exact(MODEL, START, t).mean[0, 0], abs=1e-4)


def test_a_run_of_functions_opens_for_reading_and_plotting(tmp_path):
    model = ps.Overdamped(lambda x: x**2 / 2, preconditioner=lambda mean, cov: np.sqrt(cov))
    start = ps.Density(lambda x: np.exp(-(x**2)), (-7, 7), velocity=np.sin)
    original = ps.solve(model, start, TIMES, tol=1e-2, observables={"f": np.cos}, path=tmp_path / "a")
    ps.load(tmp_path / "a").save(tmp_path / "b")
    loaded = ps.load(tmp_path / "b")
    assert_identical(loaded, original)
    np.testing.assert_array_equal(loaded.relative_entropy, original.relative_entropy)
    assert loaded.plot().axes and loaded.to_xarray().sizes["time"] == 2
    with pytest.raises(ValueError, match="was the Python function <lambda>"):
        ps.solve(loaded.model, loaded.at(1), 2)


def test_a_function_is_known_by_its_values(tmp_path):
    def well(height=1.0, wall=np.inf):
        def potential(x):
            if np.abs(x).max() > 200:
                raise RuntimeError("outside the table")
            return height * x**2 + np.maximum(x - wall, 0) ** 4

        return ps.Langevin(potential)

    first = ps.solve(well(), START, 0.1, path=tmp_path)
    assert_identical(ps.solve(well(1 + 1e-15), START, 0.1, path=tmp_path), first)
    for other in (well(1 + 1e-9), well(wall=4)):
        with pytest.raises(ps.StorageError, match="potential.field is another function"):
            ps.solve(other, START, 0.1, path=tmp_path)


@pytest.mark.parametrize(
    "change, named",
    [
        ({"model": ps.Langevin("x^2/3")}, "potential"),
        ({"model": ps.Langevin(lambda x: x**2 / 2)}, "potential"),
        ({"model": ps.Langevin("x^2/2", friction=1 + 1e-12)}, "friction"),
        ({"model": ps.Langevin("x^2/2", temperature=2)}, "temperature"),
        ({"model": ps.Langevin("x^2/2", preconditioner="covariance")}, "preconditioner"),
        ({"start": ps.Gaussian(1, 0.25)}, "velocity_cov"),
        ({"start": ps.Gaussian([1, 0], 0.25)}, "dim"),
        ({"times": [0.5, 1, 2]}, "times"),
        ({"tol": 1e-5}, "tol"),
        ({"keep": "position"}, "keep"),
        ({"order": 9}, "order"),
        ({"observables": {"name": "x"}}, "observables"),
    ],
)
def test_a_folder_of_another_problem_is_left_alone(change, named, tmp_path):
    call = {"model": MODEL, "start": START, "times": TIMES, "path": tmp_path}
    ps.solve(**call)
    before = contents(tmp_path)
    with pytest.raises(ps.StorageError, match=f"another problem.*{named}"):
        ps.solve(**call | change)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "frame-000000.nc", "run.json", ".git"])
def test_other_files_are_left_alone(name, solution, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    for store in (solution.save, lambda path: ps.solve(MODEL, START, 1, path=path)):
        for path in (tmp_path, tmp_path / name, tmp_path / name / "below"):
            with pytest.raises(ps.StorageError, match=name):
                store(path)
    assert contents(tmp_path) == before


def test_of_jobs_that_claim_one_folder_at_once_one_wins(tmp_path):
    rivals = [ps.exact(MODEL, ps.Gaussian(mean, 1), TIMES) for mean in range(4)]
    with ThreadPoolExecutor(4) as pool:
        failures = [job.exception() for job in [pool.submit(rival.save, tmp_path) for rival in rivals]]
    assert sum(isinstance(failure, ps.StorageError) for failure in failures) == 3
    assert_identical(ps.load(tmp_path), rivals[failures.index(None)])


def test_damage_anywhere_in_a_frame_is_named_or_harmless(solution, stored):
    file = stored / "frame-000001.nc"
    sound, named = file.read_bytes(), []

    @settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @given(st.integers(0, len(sound) - 1), st.integers(1, 255), st.booleans())
    def check(at, mask, is_cut):
        file.write_bytes(sound[:at] + (b"" if is_cut else bytes([sound[at] ^ mask]) + sound[at + 1 :]))
        try:
            assert_identical(ps.load(stored), solution)
        except ps.StorageError as error:
            named.append(str(file) in str(error))

    check()
    assert len(named) > 30 and all(named)


def test_a_changed_value_is_found_on_loading_on_use_and_on_resuming(solution, stored):
    unread = ps.load(stored)
    with h5py.File(stored / "frame-000001.nc", "r+") as file:
        file["density"][3, 3] += 1e-15
    for use in (lambda: ps.load(stored), lambda: unread.at(1).values, lambda: solution.save(stored)):
        with pytest.raises(ps.StorageError, match="frame-000001.nc is damaged"):
            use()
    assert ps.load(stored, verify=False).at(0.5).mass == solution.mass[0]


def test_frames_that_were_moved_about_are_named(stored, tmp_path):
    shutil.copy(stored / "frame-000000.nc", stored / "frame-000001.nc")
    with pytest.raises(ps.StorageError, match="frame-000001.nc holds t = 0.5"):
        ps.load(stored)
    ps.exact(MODEL, START, TIMES).save(tmp_path / "other")
    shutil.copy(tmp_path / "other" / "frame-000001.nc", stored)
    with pytest.raises(ps.StorageError, match="frame-000001.nc .* another run"):
        ps.load(stored)


def test_a_newer_format_or_an_edited_header_is_named(stored):
    with h5py.File(stored / "frame-000000.nc", "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(ps.StorageError, match="frame-000000.nc has format version 2.*upgrade"):
        ps.load(stored)
    text = (stored / "run.json").read_text()
    for edited, message in [
        (text.replace('"format_version": 1', '"format_version": 2'), "has format version 2"),
        (text.replace("x^2/2", "x^2/3"), "is damaged"),
        (text[:200], "is damaged"),
    ]:
        (stored / "run.json").write_text(edited)
        with pytest.raises(ps.StorageError, match=f"run.json {message}"):
            ps.load(stored)


def test_loading_runs_no_code(stored, tmp_path):
    header = json.loads((stored / "run.json").read_text())
    header["problem"]["model"]["potential"]["field"] = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    (stored / "run.json").write_text(json.dumps(header | {"id": _identify(header)}))
    with pytest.raises(ps.StorageError, match="run.json.*not allowed in a formula"):
        ps.load(stored)
    assert os.listdir(tmp_path) == ["run"]


def test_a_path_that_is_no_run_says_what_to_give(stored, tmp_path):
    for path, message in [(tmp_path / "no", "does not exist"), (stored / "frame-000000.nc", "give its folder")]:
        with pytest.raises(ValueError, match=message):
            ps.load(path)
    with pytest.raises(TypeError, match="path must be"):
        ps.solve(MODEL, START, 1, path=True)


def test_a_potential_that_does_not_confine_is_stored_and_has_no_relative_entropy(tmp_path):
    ps.solve(ps.Langevin("0"), START, 0.1, path=tmp_path)
    with pytest.raises(ValueError, match="does not confine"):
        _ = ps.load(tmp_path).relative_entropy
