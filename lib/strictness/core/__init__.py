"""Errors, paths, atomic writes, hashing, the store, progress bars, requests and the table reader."""

from strictness.core.benchmark import BENCHMARK_VERSIONS, TASK_CONDITIONS, format_benchmark_title
from strictness.core.code_versions import USER_PACKAGE, get_code_version, list_compatible_versions
from strictness.core.conversations import MAX_PROMPT_CHARACTERS, Conversation, Message, build_request, get_messages
from strictness.core.errors import USER_ERRORS, UserError
from strictness.core.files import write_atomically, write_json
from strictness.core.hashing import compute_hash, compute_keys, get_store_tag, store_key
from strictness.core.paths import (
    DATA_DIRECTORY,
    PACKAGED_STUDY,
    find_study_directory,
    find_study_resource,
    get_runs_directory,
    get_store_path,
    is_study_directory,
    resolve_path,
)
from strictness.core.progress import track_progress
from strictness.core.rows import Row
from strictness.core.store import ATTEMPT_VARIABLE, Store, get_attempt_id
from strictness.core.tables import read_rows

__all__ = [
    "ATTEMPT_VARIABLE", "BENCHMARK_VERSIONS", "DATA_DIRECTORY", "MAX_PROMPT_CHARACTERS", "PACKAGED_STUDY",
    "TASK_CONDITIONS", "USER_ERRORS", "USER_PACKAGE", "Conversation", "Message", "Row", "Store", "UserError",
    "build_request", "compute_hash", "compute_keys", "find_study_directory", "find_study_resource",
    "format_benchmark_title", "get_attempt_id", "get_code_version", "get_messages", "get_runs_directory",
    "get_store_path", "get_store_tag", "is_study_directory", "list_compatible_versions", "read_rows", "resolve_path",
    "store_key", "track_progress", "write_atomically", "write_json",
]  # fmt: skip
