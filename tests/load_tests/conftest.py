import pytest


@pytest.fixture(scope="package", autouse=True)
def scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOAD_TESTS_CACHE", str(tmp_path_factory.mktemp("load_tests")))
        patch.setenv("TERCET_DEVICE", "cpu")
        yield
