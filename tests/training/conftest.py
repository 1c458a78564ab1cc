import pytest

from iclab._training import compiling
from training.small import QUICK


@pytest.fixture(scope="package", autouse=True)
def quick_compiler():
    """These tests take few steps of many networks.

    Those of the release and the docs compile as users do.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "_compiler_options", lambda *place: QUICK)
        yield
