"""Converts SmolLM2 to a GGUF file for llama.cpp."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import cached_assets_path

from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL
from agent_ls.providers.local.download import fetch_model

_Q8 = gguf.GGMLQuantizationType.Q8_0


def get_smollm2_gguf() -> Path:
    """Return the path of the GGUF file in the Hugging Face cache, converting the model on first use."""
    output_path = cached_assets_path("agent-ls", "tests") / "smollm2-q8.gguf"
    if not output_path.exists():
        temporary_path = output_path.with_suffix(f".{os.getpid()}")
        _convert_to_gguf(fetch_model(DEFAULT_EMBEDDED_MODEL, lambda *_: None), temporary_path)
        temporary_path.replace(output_path)
    return output_path


def _convert_to_gguf(model_directory, output_path):
    config = json.loads((model_directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    for add_metadata, key in {
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_rope_freq_base: "rope_theta",
    }.items():
        add_metadata(config[key])
    _add_tokenizer(writer, model_directory)

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in _read_tensors(model_directory / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates row i of a head with row i + half; llama.cpp rotates adjacent rows.
            rows = np.arange(len(weights)).reshape(-1, 2, head_size // 2)
            weights = weights[rows.transpose(0, 2, 1).ravel()]
        name = name_map.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, _Q8), raw_dtype=_Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, model_directory):
    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    tokens_by_id = {token_id: token for token, token_id in tokenizer["model"]["vocab"].items()}
    token_types = [gguf.TokenType.NORMAL] * len(tokens_by_id)
    for token in tokenizer["added_tokens"]:
        token_types[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens_by_id[token_id] for token_id in range(len(tokens_by_id))])
    writer.add_token_types(token_types)
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer, quiet=True)


def _read_tensors(path):
    """Yield the name and float32 data of each bfloat16 tensor in the safetensors file `path`."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.memmap(path, "<u2", "r", offset=file.tell())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        assert tensor["dtype"] == "BF16"
        start, end = (offset // 2 for offset in tensor["data_offsets"])
        yield name, np.left_shift(data[start:end], 16, dtype=np.uint32).view(np.float32).reshape(tensor["shape"])
