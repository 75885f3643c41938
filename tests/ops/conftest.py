import pytest
from conformance.backends import BACKENDS
from conformance.cases import Case

_EAGER = [backend for backend in BACKENDS if backend.name != "table" and not backend.is_traced]


@pytest.fixture(params=_EAGER, ids=lambda backend: backend.name)
def backend(request):
    with request.param.context(Case("", "", {}, {}, None)):
        yield request.param
