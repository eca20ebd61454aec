"""Prepares the state folder and Django."""

import errno
import os
import secrets
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from batchyard.core.environment import SettingError, is_production
from batchyard.core.garbage_collection import gc_paused
from batchyard_client import private_files
from batchyard_client.servers import state_folder


class Part(StrEnum):
    WEB = "web"
    SCHEDULER = "scheduler"
    WORKER = "worker"

    def load(self) -> None:
        """Imports ahead of `serve` what takes this part long to import."""
        if self is Part.WEB:
            from batchyard.server.web import load_application

            load_application()
        elif self is Part.SCHEDULER:
            import batchyard.controller.service  # noqa: F401


def prepare_state_folder() -> Path:
    is_production()  # raises before a default can replace a missing setting
    state = state_folder()
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in ("broker", "pods"):
            (state / folder).mkdir(mode=0o700, exist_ok=True)
        if not os.environ.get("BATCHYARD_DATABASE_URL") and not (state / "batchyard.db").exists():
            (state / "batchyard.db").touch(mode=0o600)
        if not os.environ.get("BATCHYARD_SECRET_KEY") and not (state / "secret-key").exists():
            with suppress(FileExistsError):
                write_private(state / "secret-key", secrets.token_urlsafe(50), overwrite=False)
    except OSError as error:
        raise SettingError(f"{state} cannot be used as the state folder: {error.strerror}") from None
    return state


def write_private(path: Path, text: str, overwrite: bool = True) -> None:
    """A full disk is told as a reason why the server cannot start."""
    try:
        private_files.write_private(path, text, overwrite)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SettingError(f"{path} cannot be written, since its disk is full") from None
        raise


@gc_paused()  # imports make many objects that last, and no garbage
def set_up_django() -> None:
    import django

    prepare_state_folder()
    os.environ["DJANGO_SETTINGS_MODULE"] = "batchyard.settings"
    django.setup()
    from django.core.files.storage import storages

    from batchyard.config.file import load_configuration
    from batchyard.core.disk import release_reserve_if_full, restore_reserve
    from batchyard.settings import CONFIG_FILE

    if not release_reserve_if_full(keep_half=True):
        restore_reserve()
    load_configuration(CONFIG_FILE)
    try:
        storages["logs"]
    except Exception as error:  # a storage class may raise anything at a bad option
        raise SettingError(f"BATCHYARD_LOG_STORAGE cannot be used: {error!r}") from None


def run_django_command(arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    set_up_django()
    execute_from_command_line(arguments)
