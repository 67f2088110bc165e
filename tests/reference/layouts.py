"""What GGUF does differently from a folder in the newer architectures.

Each function takes a folder's tensors, and gives them under names that the `gguf` package knows.
"""

from collections.abc import Callable

import gguf
import numpy as np

Tensors = dict[str, np.ndarray]


def respelt(tensors: Tensors, parts: dict[str, str]) -> Tensors:
    def spelling(name: str) -> str:
        return next((name.replace(old, new) for old, new in parts.items() if old in name), name)

    return {spelling(name): values for name, values in tensors.items()}


def recurrent(tensors: Tensors, groups: int) -> Tensors:
    found = {}
    for name, values in tensors.items():
        is_mamba = "linear_attn" not in name
        if name.endswith("A_log"):
            values = -np.exp(values)
        if name.endswith(("A_log", ".D")) and is_mamba:
            values = values[:, None]
        if name.endswith(("mamba.norm.weight", "mixer.norm.weight")):
            values = values.reshape(groups, -1)
        found[name.replace("dt_bias", "dt_proj.bias")] = values.squeeze(1) if "conv1d.weight" in name else values
    return found


def delta_net(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    groups, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size = config["linear_key_head_dim"]
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(size)
    writer.add_ssm_group_count(groups)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_inner_size(heads * size)
    writer.add_full_attention_interval(config["layer_types"].index("full_attention") + 1)

    def tiled(values: np.ndarray, start: int, each: int) -> np.ndarray:
        """From `start` on, the value heads take the key heads in turn."""
        tail = values[start:].reshape(groups, heads // groups, each, *values.shape[1:]).swapaxes(0, 1)
        return np.concatenate([values[:start], tail.reshape(-1, *values.shape[1:])])

    found = {}
    for name, values in tensors.items():
        part = name.partition("linear_attn.")[2].removesuffix(".weight")
        if name.endswith("norm.weight") and not part:
            values = values + 1
        if part == "in_proj_qkvz":
            ends = np.cumsum([size, size, heads // groups * size])
            *qkv, z = [
                each.reshape(-1, values.shape[1]) for each in np.split(np.stack(np.split(values, groups)), ends, 1)
            ]
            found |= {name.replace("qkvz", "qkv"): np.concatenate(qkv), name.replace("qkvz", "z"): z}
        elif writer.arch == "qwen3next" or part in ["", "norm"]:
            found[name] = values
        elif part == "out_proj":
            found[name] = tiled(values.T, 0, size).T
        else:
            start = 2 * groups * size if part in ["in_proj_qkv", "conv1d"] else 0
            found[name] = tiled(values, start, (len(values) - start) // heads)
    if writer.arch != "qwen3next" and "mrope_section" not in config["rope_parameters"]:
        writer.add_rope_dimension_sections([1, 1, 0, 0])
    return recurrent(found, groups)


def mamba(writer: gguf.GGUFWriter, sizes: list[int], tensors: Tensors) -> Tensors:
    taps, state, groups, heads, head = sizes
    writer.add_ssm_conv_kernel(taps)
    writer.add_ssm_state_size(state)
    writer.add_ssm_group_count(groups)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_inner_size(heads * head)
    return recurrent(tensors, groups)


def granite(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    found = {}
    for name, values in tensors.items():
        if "input_linear" in name:
            layer, kind = name.split(".")[2], "shexp" if "shared_mlp" in name else "exps"
            gate, up = np.split(values, 2, axis=-2)
            found |= {f"blk.{layer}.ffn_gate_{kind}.weight": gate, f"blk.{layer}.ffn_up_{kind}.weight": up}
        else:
            found[name] = values
    if writer.arch == "granitemoe":
        return found
    writer.add_expert_shared_feed_forward_length(config["shared_intermediate_size"])
    writer.add_rope_scaling_finetuned(False)
    return mamba(
        writer, [config[f"mamba_{size}"] for size in ["d_conv", "d_state", "n_groups", "n_heads", "d_head"]], found
    )


def nemotron(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    if writer.arch.endswith("moe"):
        writer.add_expert_shared_feed_forward_length(config["moe_shared_expert_intermediate_size"])
        writer.add_moe_latent_size(config["moe_latent_size"])
    experts = {f"mixer.experts.{part}_proj": f"@ffn_{part}_exps" for part in ["up", "down"]}
    sizes = ["conv_kernel", "ssm_state_size", "n_groups", "mamba_num_heads", "mamba_head_dim"]
    return mamba(writer, [config[size] for size in sizes], respelt(tensors, experts))


def latent(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    """DeepSeek-V2 is written in the older layout, and the others in the one with a matrix for each head."""
    rank, turned, still, value = (
        config[size] for size in ["kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"]
    )
    is_older = config["model_type"] == "deepseek_v2"
    writer.add_vocab_size(config["vocab_size"])
    writer.add_kv_lora_rank(rank)
    writer.add_q_lora_rank(config["q_lora_rank"] or 0)
    writer.add_rope_dimension_count(turned)
    writer.add_leading_dense_block_count(1)
    writer.add_head_count_kv(config["num_attention_heads"] if is_older else 1)
    writer.add_key_length(turned + (still if is_older else rank))
    writer.add_value_length(value if is_older else rank)
    if "mscale_all_dim" in config["rope_parameters"]:
        writer.add_rope_scaling_yarn_log_mul(0.1 * config["rope_parameters"]["mscale_all_dim"])
    if is_older:
        return tensors
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_key_length_mla(turned + still)
    writer.add_value_length_mla(value)
    found = {name: values for name, values in tensors.items() if "kv_b_proj" not in name}
    for name in tensors.keys() - found.keys():
        keys, values = np.split(tensors[name].reshape(-1, still + value, rank), [still], axis=1)
        found |= {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv_b", "v_b"): values}
    return found


def gpt_oss(_writer: gguf.GGUFWriter, _config: dict, tensors: Tensors) -> Tensors:
    found = {}
    for name, values in tensors.items():
        if ".experts." not in name:
            found[name + ".weight" if name.endswith("sinks") else name] = values
            continue
        layer, kind = name.split(".")[2], "bias" if name.endswith("bias") else "weight"
        values = values if kind == "bias" else values.swapaxes(1, 2)
        parts = {"gate": values[:, ::2], "up": values[:, 1::2]} if "gate_up" in name else {"down": values}
        found |= {f"blk.{layer}.ffn_{part}_exps.{kind}": each for part, each in parts.items()}
    return respelt(found, {"post_attention_layernorm": "@post_attention_norm"})


def gemma4(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    slides = [kind == "sliding_attention" for kind in config["layer_types"]]
    wide = next(iter(config["per_layer_config"].values()))
    size, local = wide["head_dim"], config["head_dim"]
    kv = config["num_key_value_heads"]
    writer.add_sliding_window_pattern(slides)
    writer.add_shared_kv_layers(config["num_kv_shared_layers"])
    writer.add_embedding_length_per_layer_input(config["hidden_size_per_layer_input"])
    writer.add_head_count_kv([kv if each else wide.get("num_key_value_heads", kv) for each in slides])
    writer.add_feed_forward_length(
        [len(tensors[f"model.layers.{layer}.mlp.up_proj.weight"]) for layer in range(len(slides))]
    )
    for add in [writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count]:
        add(size)
    for add in [writer.add_key_length_swa, writer.add_value_length_swa, writer.add_rope_dimension_count_swa]:
        add(local)
    writer.add_rope_freq_base_swa(config["rope_parameters"]["sliding_attention"]["rope_theta"])
    own = {
        "router.scale": "@ffn_gate_inp.scale",
        "router.per_expert_scale": "@ffn_down_exps.scale",
        "experts.gate_up_proj": "@ffn_gate_up_exps.weight",
        "experts.down_proj": "@ffn_down_exps.weight",
        "layer_scalar": "@layer_output_scale.weight",
        "post_attention_layernorm.weight": "@post_attention_norm.weight",
    }
    found = {"rope_freqs.weight": np.where(np.arange(size // 2) < size // 8, 1.0, 1e30), **respelt(tensors, own)}
    # llama.cpp asks for these of a layer that shares a cache too.
    for layer in range(len(slides) - config["num_kv_shared_layers"], len(slides)):
        source = f"model.layers.{slides.index(slides[layer])}.self_attn."
        for name in [name for name in ["k_proj.weight", "v_proj.weight", "k_norm.weight"] if source + name in tensors]:
            found[f"model.layers.{layer}.self_attn.{name}"] = tensors[source + name]
    return found


def lfm2(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> Tensors:
    writer.add_leading_dense_block_count(config["num_dense_layers"])
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    experts = {f"feed_forward.experts.w{at}": f"@ffn_{part}_exps" for at, part in enumerate(["gate", "down", "up"], 1)}
    return respelt(tensors, {"feed_forward.expert_bias": "@exp_probs_b.bias", **experts})


# By GGUF's name. Each also sets its keys. In a name that it gives, what follows an `@` is already GGUF's.
LAYOUTS: dict[str, Callable[[gguf.GGUFWriter, dict, Tensors], Tensors]] = {
    "qwen35": delta_net,
    "qwen35moe": delta_net,
    "qwen3next": delta_net,
    "granitemoe": granite,
    "granitehybrid": granite,
    "nemotron_h": nemotron,
    "nemotron_h_moe": nemotron,
    "deepseek2": latent,
    "gpt-oss": gpt_oss,
    "gemma4": gemma4,
    "lfm2moe": lfm2,
}
