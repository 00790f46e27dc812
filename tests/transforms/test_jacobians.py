import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb

RNG = np.random.default_rng(1)
M = RNG.normal(size=(4, 3))
X = RNG.normal(size=3)
MODES = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


@MODES
@pytest.mark.parametrize("chunk_size", [None, 1, 2, 100])
def test_blocks_over_containers(mode, chunk_size):
    def f(p, scale):
        return {"y": pb.sin(p["m"] @ p["x"]) * scale, "fixed": np.ones(2)}, "aux"

    jacobian = pb.jacobian(f, (0, 1), has_aux=True, mode=mode, chunk_size=chunk_size)
    blocks, aux = jacobian({"m": M, "x": X}, 2.0)
    slope = 2 * np.cos(M @ X)
    assert aux == "aux"
    assert_allclose(blocks["y"][0]["x"], slope[:, None] * M)
    assert_allclose(blocks["y"][0]["m"], np.diag(slope)[:, :, None] * X)
    assert_allclose(blocks["y"][1], np.sin(M @ X))
    assert_allclose(blocks["fixed"][0]["m"].numpy(), np.zeros((2, 4, 3)), strict=True)


@MODES
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_it_can_be_differentiated_and_mapped(mode, chunk_size):
    jacobian = pb.jacobian(lambda x: x**3, mode=mode, chunk_size=chunk_size)
    assert_allclose(pb.grad(lambda x: jacobian(x).sum())(X), 6 * X)
    assert_allclose(pb.vmap(jacobian)(M), [np.diag(3 * row**2) for row in M])


@MODES
def test_empty_and_float32(mode):
    assert pb.jacobian(lambda x: x.sum() * X, mode=mode)(np.zeros(0)).shape == (3, 0)
    assert pb.jacobian(lambda x: x[:0], mode=mode)(X).shape == (0, 3)
    assert pb.jacobian(lambda x: x * X, mode=mode)(X.astype(np.float32)).dtype == np.float32


def test_the_mode_follows_the_shape():
    used = []
    marked = pb.op(lambda x: x, name="marked")
    marked.backward(lambda g: used.append("reverse") or g)
    marked.tangent(lambda tangents, out, x: used.append("forward") or tangents[0])
    pb.jacobian(lambda x: M @ marked(x))(X)
    pb.jacobian(lambda x: M[:2] @ marked(x))(X)
    assert used == ["forward", "reverse"]


def test_chunks_bound_the_memory():
    def peak(chunk_size):
        tracemalloc.start()
        pb.jacobian(lambda x: pb.sin(x[:, None] * x).sum(0), chunk_size=chunk_size)(np.ones(80))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(4) < peak(None) / 4


def test_hessian_and_hvp():
    def f(x, y):
        return (x**2).sum() * y**3

    (xx, xy), (yx, yy) = pb.hessian(f, (0, 1))(X, 2.0)
    assert_allclose(xx, 16 * np.eye(3))
    assert_allclose([xy, yx], [24 * X] * 2)
    assert_allclose(yy, 12 * X @ X)
    along_x, along_y = pb.hvp(f, (X, 2.0), (M[0], 1.0))
    assert_allclose(along_x, 16 * M[0] + 24 * X)
    assert_allclose(along_y, 24 * X @ M[0] + 12 * X @ X)
    assert_allclose(pb.hvp(lambda x: f(x, 2.0), (X,), (M[0],)), 16 * M[0])


def test_hessian_of_a_vector_function():
    expected = np.zeros((3, 3, 3))
    expected[range(3), range(3), range(3)] = 6 * X
    assert_allclose(pb.hessian(lambda x: x**3, chunk_size=2)(X), expected)


def test_complex():
    z = X + 1j * M[0]
    assert_allclose(pb.jacobian(lambda x: pb.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(pb.jacobian(pb.abs)(z), np.diag(z / abs(z)))
    assert_allclose(pb.jacobian(pb.sin, holomorphic=True)(z), np.diag(np.cos(z)))
    with pytest.raises(TypeError, match="holomorphic"):
        pb.jacobian(pb.conj)(z)
    with pytest.raises(TypeError, match="must be 'reverse'"):
        pb.jacobian(pb.abs, mode="forward")(z)


@pytest.mark.parametrize("options", [{"mode": "up"}, {"chunk_size": 0}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pb.jacobian(pb.sin, **options)
