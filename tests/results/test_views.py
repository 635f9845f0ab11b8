"""`to_xarray` and `animate`."""

import base64
import io

import numpy as np
import pytest
import xarray
from PIL import Image, ImageSequence

import pdesolve as ps

MODEL, START, TIMES = ps.Langevin("x^2/2"), ps.Gaussian(2, 0.1), [0, 1, 3]


@pytest.fixture(scope="module")
def solution():
    return ps.solve(MODEL, START, TIMES, observables={"square": "x^2", "mass": "v"})


def test_the_dataset_has_every_density_on_one_grid(solution, tmp_path):
    dataset, exact = solution.to_xarray(), ps.exact(MODEL, START, TIMES)
    assert len({frame.grid for frame in solution.frames}) == 3
    points = np.stack(np.meshgrid(dataset.x1, dataset.v1, indexing="ij"), axis=-1)
    for t in TIMES:
        assert abs(dataset.density.sel(time=t) - exact.at(t).pdf(points)).integrate(["x1", "v1"]) < 3e-4
    assert dataset["mean"].sel(axis="v1").values == pytest.approx(exact.mean[:, 1], abs=1e-4)
    assert dataset.observable_mass.values == pytest.approx(exact.mean[:, 1], abs=1e-4)
    assert dataset.square.values == pytest.approx(exact.expect("x^2"), abs=1e-3)
    dataset.to_netcdf(tmp_path / "all.nc")
    assert xarray.load_dataset(tmp_path / "all.nc").identical(dataset)


def test_the_dataset_holds_the_density_that_was_asked_for_or_kept(solution):
    assert solution.to_xarray("position").density.dims == ("time", "x1")
    assert "density" not in solution.to_xarray(density=False)
    assert "density" not in ps.solve(MODEL, START, 1, keep="moments").to_xarray()


def test_the_dataset_of_a_fluid_has_its_momentum():
    model = ps.Hydrodynamic(MODEL)
    momentum = ps.solve(model, START, [0.5, 1]).to_xarray().momentum.integrate("x1")
    exact = ps.exact(model, START, [0.5, 1])
    assert momentum.values == pytest.approx(np.array([exact.at(t).mean_velocity for t in exact.times]), abs=1e-3)


def test_a_common_grid_too_large_for_memory_is_refused():
    spreading = ps.exact(MODEL, ps.Gaussian(0, 1e-12, velocity_cov=1e-12), [0, 1])
    with pytest.raises(ValueError, match="density=False"):
        spreading.to_xarray()


@pytest.mark.parametrize("replicas", [None, 2])
def test_the_dataset_of_particles_names_their_axes(replicas):
    particles = ps.simulate(MODEL, START, [1, 2], 30, seed=0, replicas=replicas)
    np.testing.assert_array_equal(particles.to_xarray().state.sel(time=2, axis="v1"), particles.at(2).velocity[..., 0])


def test_the_gif_has_a_picture_per_output_and_the_mass_moves_in_it(solution, tmp_path):
    animation = solution.animate(tmp_path / "flow.gif", fps=4)
    with Image.open(tmp_path / "flow.gif") as gif:
        assert gif.info["duration"] == 250
        pictures = [np.array(picture.convert("RGB"), float) for picture in ImageSequence.Iterator(gif)]
    left, bottom, right, top = animation.panel.bbox.extents.astype(int)
    for picture, mean in zip(pictures, solution.mean, strict=True):
        green = picture[::-1, :, 1][bottom + 3 : top - 3, left + 3 : right - 3]
        brightest = np.argwhere(green > 0.9 * green.max()).mean(axis=0)[::-1] + (left + 3, bottom + 3)
        assert animation.panel.transData.inverted().transform(brightest) == pytest.approx(mean, abs=0.1)


def test_a_notebook_gets_the_gif_inline(solution):
    animation = solution.animate(axes="x")
    with Image.open(io.BytesIO(base64.b64decode(animation._repr_html_().split("base64,")[1][:-2]))) as gif:
        assert gif.n_frames == 3
    assert "(x1): 3 pictures" in repr(animation)


def test_what_cannot_be_animated_is_refused(solution, tmp_path):
    plane = ps.exact(ps.Langevin("x^2 + y^2"), ps.Gaussian([0, 0], 1), 1)
    for call, message in [
        (lambda: plane.animate(axes=["position", "v1"]), "one or two axes"),
        (lambda: solution.animate(fps=0), "fps"),
        (lambda: solution.animate(tmp_path / "no" / "a.gif"), "folder that exists"),
        (ps.solve(MODEL, START, 1, keep="moments").animate, "only moments"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
