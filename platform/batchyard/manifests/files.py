from base64 import b64decode
from collections.abc import Sequence

from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field
from batchyard.manifests.reader import read_documents, read_manifests
from batchyard_client.manifest_files import files_in


def read_file(path: str, scale: int = 1) -> list[Field]:
    return read_files(files_in([path], scale), scale)


def read_files(files: Sequence[tuple[bytes, str]], scale: int = 1) -> list[Field]:
    """Among several files, one with nothing in it is passed over."""
    if len(files) == 1:
        return read_manifests(*files[0], scale)
    manifests = [each for content, source in files for each in read_documents(content, source, scale)]
    if not manifests:
        raise Invalid("none of the files holds a manifest")
    return manifests


def read_bundle(body: bytes) -> list[Field]:
    try:
        entries = read_manifests(body)
        return read_files(
            [(b64decode(each["base64"].text(), validate=True), each["name"].text()) for each in entries]
        )
    except ValueError:
        raise Invalid("a file's content is not base64") from None
