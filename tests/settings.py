"""The real settings, on a throwaway state folder. BATCHYARD_DATABASE_URL and _BROKER_URL still apply."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

_state = Path(tempfile.mkdtemp(prefix="batchyard-tests-"))
atexit.register(shutil.rmtree, _state, ignore_errors=True)
for _name in list(os.environ):
    if _name.startswith("BATCHYARD_") and _name not in ("BATCHYARD_DATABASE_URL", "BATCHYARD_BROKER_URL"):
        del os.environ[_name]
os.environ["BATCHYARD_STATE"] = str(_state)

from batchyard.settings import *  # noqa: E402, F403
from batchyard.settings import DATABASE_URL, DATABASES  # noqa: E402

SECRET_KEY = "for tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True
if not DATABASE_URL:
    # A file, because the scheduler's threads have connections of their own.
    DATABASES["default"]["TEST"] = {"NAME": _state / "tests.db"}
