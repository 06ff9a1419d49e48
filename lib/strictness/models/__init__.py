"""Chat models with cached results: loaded in this process, or behind an endpoint."""

from strictness.models.factory import create_model
from strictness.models.local import LocalModel
from strictness.models.protocol import ChatModel, build_response_table
from strictness.models.remote import RemoteModel

__all__ = ["ChatModel", "LocalModel", "RemoteModel", "build_response_table", "create_model"]
