import warnings

import pytest

from tests.replay.corridor import HER_BUFFERS


@pytest.fixture
def no_other_warnings():
    with warnings.catch_warnings(action="error"):
        yield


@pytest.fixture(params=HER_BUFFERS)
def kind(request):
    return request.param
