"""Creates the model that the settings name."""

from strictness.config import Settings
from strictness.core import Store, resolve_path
from strictness.engine import Checkpoint
from strictness.models.local import LocalModel
from strictness.models.protocol import ChatModel
from strictness.models.remote import RemoteModel


def create_model(settings: Settings, store: Store, revision: str | None = None, keep_loaded: bool = False) -> ChatModel:
    if settings.endpoint:
        return RemoteModel(settings.model, settings.endpoint, store, settings.thinking)
    path = resolve_path(settings.model)
    checkpoint = Checkpoint.resolve(
        str(path) if path.is_dir() else settings.model,
        settings.dtype,
        settings.device,
        revision,
        thinking=settings.thinking,
        trust_remote_code=settings.trust_remote_code,
    )
    return LocalModel(checkpoint, store, keep_loaded)
