import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pdesolve as ps

DRAWS = np.random.default_rng(0).standard_normal((200, 2)) * [1, 1e-5]
SMALL = [[-1.5, 0.25], [2.0, 0.003], [0.125, 1234.5]]
STAN = """# model = well
#   save_warmup = 1
lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,q.1,q.2
-9,0.1,1,2,3,1,inf,50,50
# Adaptation terminated
# Step size = 0.8
-1.1,0.9,0.8,2,3,0,1.5,-1.5,0.25
-2.1,1,0.8,1,1,0,2.5,2,0.003
-0.1,0.7,0.8,2,3,0,nan,0.125,1234.5
#
#  Elapsed Time: 0.01 seconds (Warm-up)
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text, *columns, **options):
        (tmp_path / "draws.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ps.read_samples(tmp_path / "draws.csv", *columns, **options).tolist()

    return from_text


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, False, ["x", "a, b"]])
@pytest.mark.parametrize(("sep", "decimal"), [",.", ";,", "\t.", "\t,", ",,", " ."])
def test_whatever_pandas_writes_comes_back_exactly(read, width, index, names, sep, decimal):
    frame = pd.DataFrame(DRAWS[:, :width], columns=names[:width] if names else None)
    text = frame.to_csv(sep=sep, decimal=decimal, index=index, header=names is not False)
    if width == 1 and not index and names is False and decimal == "," != sep:
        with pytest.raises(ValueError, match="line 1.*one number or two"):
            read(text)
        assert read(text, decimal=",") == DRAWS[:, :1].tolist()
    else:
        assert read(text) == DRAWS[:, :width].tolist()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.floats(-1e300, 1e300)),
    st.sampled_from([" ", ",", "\t", ";", ", ", ",\t"]),
    st.sampled_from(["", "seed 3\nmade today"]),
)
def test_whatever_numpy_writes_comes_back_exactly(tmp_path_factory, values, delimiter, header):
    path = tmp_path_factory.getbasetemp() / "draws.txt.gz"
    np.savetxt(path, values, delimiter=delimiter, header=header)
    np.testing.assert_array_equal(ps.read_samples(path), values, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        '"","x","v"\n"1",-1.5,0.25\n"2",2,0.003\n"3",0.125,1234.5\n',
        '"";"x";"v"\n"1";-1,5;0,25\n"2";2;3e-03\n"3";0,125;1234,5\n',
        '"x" "v"\n"501" -1.5 0.25\n"502" 2 0.003\n"503" 0.125 1234.5\n',
        "x,v,.chain,.iteration,.draw\n-1.5,0.25,1,1,1\n2,0.003,1,2,2\n0.125,1234.5,2,1,3\n",
        "name;x;v\nfirst;-1,5;0,25\nsecond;2;0,003\nthird;0,125;1234,5\n",
        STAN,
        'V,X,note,""\n0.25,-1.5,good,1\n0.003,2,,2\n1234.5,0.125,poor,3\n',
        "Run of Monday,\n,\n-1.5,0.25\n2,0.003\n0.125,1234.5",
        "\ufeffsep=;\r\nx;v;\r\n−1,5;0,25;\r\n2;0,003;\r\n\r\n0,125;1234,5;\r\n;;\r\n",
        "Run of Monday,\n,\nx,v\n-1.5, 0.25\n2, 0.003\nx,v\n0.125, 1234.5",
        "% from MATLAB\n   -1.5e+00\t 2.5e-01\n    2.0e+00  3.0e-03\n  0.125 1234.5\n",
        "x (µm),v\r-1.5,0.25\r2,0.003\r0.125,1234.5\r".encode("cp1252"),
    ],
    ids=lambda text: repr(text)[:20],
)
def test_other_programs_layouts_give_the_same_samples(read, text):
    assert read(text) == SMALL


def test_columns_are_picked_by_name_or_index(read):
    swapped = [row[::-1] for row in SMALL]
    assert read(STAN, ["q.2", "Q.1"]) == read(STAN, [-1, 7]) == swapped
    assert read(STAN + STAN, "lp__") == [[-1.1], [-2.1], [-0.1]] * 2
    np.savetxt(text := io.StringIO(), SMALL, header="x v")
    assert read(text.getvalue(), ["v", "x"]) == swapped
    assert read("x,note\n0.5,good\n1.5,\n", "x") == [[0.5], [1.5]]


def test_options_settle_what_the_file_leaves_open(read):
    assert read("0,1\n0.5,1.5\n", header=False) == [[0, 1], [0.5, 1.5]]
    assert read("10,20\n0.5,1.5\n", header=True) == read("0,1\n0.5,1.5\n") == [[0.5, 1.5]]
    assert read("1,250\n3,400\n", decimal=".") == [[1, 250], [3, 400]]
    assert read("0,1\n1,2\n2,3\n") == [[0, 1], [1, 2], [2, 3]]
    assert read("x\tv\n0.5\t1\n".encode("utf-16"), encoding="utf-16") == [[0.5, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# note\nx,v\n0.5,1.5\n\n2.5,nan\n", r"line 5, column 2 \('v'\) holds 'nan'"),
        ("x,v\n,\n0.5,1.5\n", "line 2, column 1"),
        ("x,v\n0.5,1.5 m/s\n", "line 2, column 2"),
        ("NA,NA\n0.5,1.5\n", "line 1, column 1 holds 'NA'"),
        (",0.5\n0.5,1.5\n", "line 1, column 1 is empty"),
        ("x,v\n0.5,1.5\n,\n0.5,1.5\n", "line 3, column 1 .* is empty"),
        ("x,v\n#DIV/0!,1.5\n0.5,1.5\n", "line 2, column 1"),
        ("x;v\n1,5;2,5\n1.234;0,5\n", r"line 3, column 1 .* '1\.234'"),
        ("0.5,1.5\n0.5\n0.5,1.5\n", "line 2 has 1 column.*have 2"),
        ("0.5 1.5\n" * 20_000 + "0.5 1.5 2.5\n0.5 1.5", "line 20001 has 3 column"),
        ("x,v\n0.5,1.5,2.5\n", "header 'x,v' has 2 column.*have 3"),
        ("x,v\nsome,text\n0.5,1.5\n", "neither line 1 nor line 2"),
        ("x,v\n", "no rows of numbers"),
        ("", "no samples"),
        ("x\n0.5\n".encode("utf-16"), "encoding"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_faults_are_named_by_line_and_column(read, text, message):
    with pytest.raises(ValueError, match=f"draws.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [("q", ValueError, "columns are 'lp__'"), (9, ValueError, "no column 9"), ([0.5], TypeError, "columns")],
)
def test_unknown_columns_are_refused(read, columns, error, message):
    with pytest.raises(error, match=message):
        read(STAN, columns)


def test_numpy_files_keep_their_values(tmp_path):
    np.save(tmp_path / "chains.npy", chains := DRAWS.reshape(4, 50, 2))
    np.savez(tmp_path / "one.npz", DRAWS)
    np.savez_compressed(tmp_path / "named.npz", x=DRAWS[:, 0], v=DRAWS[:, 1], draw=np.arange(200))
    np.savez(tmp_path / "run.npz", chain=DRAWS, log_prob=DRAWS[:, 0], seed=3)
    np.testing.assert_array_equal(ps.read_samples(tmp_path / "chains.npy", 1), chains[..., 1:])
    for name, options in [("one", {}), ("named", {}), ("named", {"columns": ["x", "v"]}), ("run", {"key": "chain"})]:
        np.testing.assert_array_equal(ps.read_samples(str(tmp_path / f"{name}.npz"), **options), DRAWS)
    for options in ({}, {"key": "draws"}):
        with pytest.raises(ValueError, match="'chain'.*'log_prob'"):
            ps.read_samples(tmp_path / "run.npz", **options)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[0, 1], [2, np.nan]]), "row 1, column 1 .* is nan"),
        (np.array([{"x": 1}]), "plain numbers"),
        (np.ones(3, complex), "real numbers"),
        (np.ones((2, 2, 2, 2)), "shape"),
    ],
)
def test_arrays_that_are_not_samples_are_refused(tmp_path, array, message):
    np.save(tmp_path / "draws.npy", array)
    with pytest.raises(ValueError, match=message):
        ps.read_samples(tmp_path / "draws.npy")
