"""Downloads a model's configuration, tokenizer and safetensors weights from Hugging Face."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from tqdm import tqdm  # type: ignore[import-untyped]

from agent_ls.providers.base import ProviderError

_WEIGHT_INDEX_FILE = "model.safetensors.index.json"
_FILE_PATTERNS = [
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *(_WEIGHT_INDEX_FILE, "model.safetensors", "model-*.safetensors"),
]
_PROGRESS_INTERVAL_SECONDS = 0.2


def fetch_model(repository_id: str, on_progress: Callable[[int, int], None]) -> Path:
    """Return the directory of `repository_id` in the Hugging Face cache. Only an uncached model needs the network.

    `on_progress` receives the downloaded and total bytes. Raises `ProviderError` if the download fails.
    """
    try:
        return _find_cached_model(repository_id) or _download_model(repository_id, on_progress)
    except HFValidationError:
        raise ProviderError(
            "not_found", f"{repository_id} is neither a directory nor a Hugging Face repository id. Check the name."
        ) from None
    except ProviderError:
        raise
    except Exception as error:
        responses = (cause.response for cause in (error, error.__cause__) if isinstance(cause, HfHubHTTPError))
        if any(response.status_code in (401, 403, 404) for response in responses):
            raise ProviderError(
                "not_found",
                f"Hugging Face has no accessible model {repository_id}. Check the name; a gated model needs HF_TOKEN.",
            ) from None
        reason = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise ProviderError(
            "network", f"Cannot download {repository_id} ({reason}). Check the network and the disk."
        ) from None


def _find_cached_model(repository_id: str) -> Path | None:
    """Return the cache directory of `repository_id` if it contains all required files."""
    try:
        directory = Path(snapshot_download(repository_id, allow_patterns=_FILE_PATTERNS, local_files_only=True))
    except OSError:
        return None
    weight_files = ["model.safetensors"]
    if (index_path := directory / _WEIGHT_INDEX_FILE).exists():
        weight_files = json.loads(index_path.read_bytes())["weight_map"].values()
    required_files = {"config.json", "tokenizer.json", *weight_files}
    return directory if all((directory / name).exists() for name in required_files) else None


def _download_model(repository_id: str, on_progress: Callable[[int, int], None]) -> Path:
    """Download the files of `repository_id` that match `_FILE_PATTERNS`, and return their directory."""
    files = snapshot_download(repository_id, allow_patterns=_FILE_PATTERNS, dry_run=True)
    if not any(file.filename.endswith(".safetensors") for file in files):
        raise ProviderError(
            "not_found", f"{repository_id} has no safetensors weights. Choose a repository that has them."
        )
    total_bytes = sum(file.file_size or 0 for file in files)
    completed_bytes = 0
    last_report_time = 0.0

    class ProgressReporter(tqdm):  # type: ignore[misc]
        """Passes the progress of one file to `on_progress`. huggingface_hub reports progress only through tqdm."""

        def update(self, n: Any = 1) -> None:
            nonlocal last_report_time
            self.n += n or 0
            if time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS:
                last_report_time = time.monotonic()
                on_progress(min(completed_bytes + int(self.n), total_bytes), total_bytes)

    # Files are downloaded sequentially in this thread, so that an interrupt removes the partial one. Weights are last.
    for file in sorted(files, key=lambda file: file.file_size or 0):
        path = hf_hub_download(repository_id, file.filename, tqdm_class=ProgressReporter)
        completed_bytes += file.file_size or 0
    on_progress(total_bytes, total_bytes)
    return Path(path).parent
