import pytest

from support.needs import corpus
from support.saft_models import MIXED, write_model


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("saft") / "small.model", quantize=MIXED)


@pytest.fixture(scope="session")
def android():
    return corpus() / "saft" / "lang_id-2019-10.model"
