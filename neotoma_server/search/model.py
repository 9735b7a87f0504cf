"""A sentence-embedding model in ONNX form, run in this process.

Its libraries are an install extra, and are imported only by `load`.
"""

import os
from collections.abc import Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any

import numpy as np

from neotoma_server.store.bounded import chunks
from neotoma_server.store.search import Vectors

_TOKENIZER = "tokenizer.json"
_WEIGHTS = "onnx/model.onnx"
_MAX_TOKENS = 256
_TEXTS_PER_BATCH = 16


class ModelMissing(Exception):
    """The message is one sentence for the operator."""


class Model:
    def __init__(self, tokenizer: Any, session: Any, fingerprint: str) -> None:
        # Vectors are stored under it, so that those of two models never mix.
        self.fingerprint = fingerprint
        self._tokenizer = tokenizer
        self._session = session
        self._input_names = [each.name for each in session.get_inputs()]
        self.dimensions = len(self._embed_batch(["a"])[0])

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        # A batch is padded to its longest text.
        by_length = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        for numbers in chunks(by_length, _TEXTS_PER_BATCH):
            vectors[numbers] = self._embed_batch([texts[number] for number in numbers])
        return vectors

    def _embed_batch(self, texts: list[str]) -> Vectors:
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {name: inputs[name] for name in self._input_names})[0]
        sums: Vectors = np.einsum("ijk,ij->ik", tokens, mask.astype(np.float32))
        sums /= np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-12)
        return sums


def load(name: str) -> Model:
    """From a folder, or else from the Hugging Face hub."""
    # The libraries read these as they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        import onnxruntime
        from tokenizers import Padding, Tokenizer, Truncation, set_max_threads

        tokenizer_path, weights_path = _files(name)
        tokenizer = Tokenizer.from_file(str(tokenizer_path))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(_MAX_TOKENS)
        set_max_threads(1)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = max(1, (os.cpu_count() or 1) // 2)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(weights_path, options, ["CPUExecutionProvider"])
        with weights_path.open("rb") as weights:
            fingerprint = file_digest(weights, "sha256").hexdigest()[:16]
        return Model(tokenizer.compile(), session, fingerprint)
    except ImportError:
        raise ModelMissing("Install the extra: pip install 'neotoma[semantic]'.") from None
    except ModelMissing:
        raise
    except Exception as error:  # The libraries raise plain exceptions.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise ModelMissing(f"Cannot load {name}: {cause}") from None


def _files(name: str) -> tuple[Path, Path]:
    folder = Path(name).expanduser()
    # A hub's names look like OWNER/MODEL. Any other is a path, and is not sent anywhere.
    if folder.exists() or name.startswith(("/", ".", "~")) or name.count("/") != 1:
        for weights in (folder / _WEIGHTS, folder / Path(_WEIGHTS).name):
            if weights.is_file() and (folder / _TOKENIZER).is_file():
                return folder / _TOKENIZER, weights
        raise ModelMissing(f"The folder {folder} must hold {_TOKENIZER} and model.onnx.")
    return _downloaded(name, _TOKENIZER), _downloaded(name, _WEIGHTS)


def _downloaded(repository: str, file: str) -> Path:
    """The hub is asked only if its cache lacks the file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
