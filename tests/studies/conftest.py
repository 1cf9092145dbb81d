from tests.cli.conftest import _in_an_empty_folder, point_run, refuse, succeed  # noqa: F401
