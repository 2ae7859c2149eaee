import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded and quick by default. `--hypothesis-profile=thorough` searches further.
_SHARED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_SHARED)
settings.register_profile("thorough", max_examples=1000, derandomize=False, **_SHARED)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of outside data with published answers."""
    folder = os.environ.get("BIASVAR_REFERENCE_DATA")
    if not folder:
        pytest.skip("BIASVAR_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def published(reference_data):
    return json.loads((reference_data / "reference.json").read_text())
