from tests.harness.workspaces import mode, workspace  # noqa: F401
