"""Rewritten graphs that are kept on disk are found again only by the very same graph."""

from collections import deque

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import special

from pymc_universal._model.compile import functions, store

X = np.array([[0.3, 1.2], [2.0, 0.7]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "directory", lambda: tmp_path / "graphs")
    monkeypatch.setattr(functions, "_recent", deque(maxlen=0))
    return tmp_path / "graphs"


def compiled(build, derive=functions.as_given):
    x = pt.matrix()
    return functions.CompiledFunction([x], [build(x)], "numpy", derive).bind()(X)


def test_a_stored_graph_is_not_rewritten_again_and_serves_new_data(folder, monkeypatch):
    first = compiled(lambda x: pt.log(pt.sigmoid(x * X)).sum(), functions.with_gradient)
    monkeypatch.setattr(functions, "FunctionGraph", None)
    again = compiled(lambda x: pt.log(pt.sigmoid(x * X)).sum(), functions.with_gradient)
    other = compiled(lambda x: pt.log(pt.sigmoid(x * -X)).sum(), functions.with_gradient)
    assert first[0] == again[0]
    assert other[0] == pytest.approx(special.log_expit(-X * X).sum())
    assert other[1] == pytest.approx(-X * special.expit(X * X))
    assert len(list(folder.iterdir())) == 1


def test_graphs_that_differ_in_one_detail_are_told_apart(folder):
    cases = [
        (lambda x: (x - 2.0 * x.T).sum(0), (X - 2 * X.T).sum(0)),
        (lambda x: (x - 2.0 * x.T).sum(1), (X - 2 * X.T).sum(1)),
        (lambda x: (x - 3.0 * x.T).sum(1), (X - 3 * X.T).sum(1)),
        (lambda x: (3.0 * x.T - x).sum(1), (3 * X.T - X).sum(1)),
        (lambda x: (3.0 * x.T + x).sum(1), (3 * X.T + X).sum(1)),
        (lambda x: x[1:], X[1:]),
        (lambda x: x[:1], X[:1]),
        (lambda x: pt.special.softmax(x, axis=0), special.softmax(X, 0)),
        (lambda x: pt.special.softmax(x, axis=1), special.softmax(X, 1)),
    ]
    for build, expected in cases * 2:
        assert compiled(build)[0] == pytest.approx(expected)
    assert len(list(folder.iterdir())) == len(cases)


class Doubled(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


def test_the_users_own_operations_and_data_are_not_stored(folder):
    inner, labels = pt.matrix(), np.arange(500) % 2
    assert compiled(Doubled())[0] == pytest.approx(2 * X)
    assert compiled(OpFromGraph([inner], [inner + 1]))[0] == pytest.approx(X + 1)
    assert not folder.exists()
    assert compiled(lambda x: (x * X)[labels])[0] == pytest.approx((X * X)[labels])
    (file,) = folder.iterdir()
    assert not any(data.tobytes() in file.read_bytes() for data in (X, labels))


def test_a_damaged_file_or_a_folder_that_cannot_be_made_costs_only_time(folder):
    compiled(pt.exp)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert compiled(pt.exp)[0] == pytest.approx(np.exp(X))
    file.unlink()
    folder.rmdir()
    folder.touch()
    assert compiled(pt.exp)[0] == pytest.approx(np.exp(X))


def test_the_store_stays_small(folder, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILES", 4)
    for power in range(3, 12):
        compiled(lambda x, power=power: x**power)
    assert 0 < len(list(folder.iterdir())) <= 4
