from tests.runs.conftest import cli, in_a_scratch_folder, paint, photos, summary, table  # noqa: F401
from tests.server.conftest import in_a_thread  # noqa: F401
