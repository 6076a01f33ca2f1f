import pytest


@pytest.fixture(scope="session")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(params=["tf_keras", "keras"])
def keras(request, tf):
    """Each generation of Keras, with its layers' names counted afresh."""
    module = pytest.importorskip(request.param)
    module.backend.clear_session()
    return module


@pytest.fixture
def v1(tf):
    """TensorFlow 1's names, inside a new graph."""
    with tf.Graph().as_default():
        yield tf.compat.v1
