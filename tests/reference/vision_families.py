"""Small models of each family that reads images, described in the words of its published files."""

from dataclasses import dataclass, field

import vocabularies


@dataclass
class Family:
    config: dict
    # The first three are for padding, the start and the end.
    specials: list[str]
    # Keys of config.json, and of tokenizer_config.json, that name one of the special tokens.
    ids: dict[str, str]
    roles: dict[str, str]
    template: str
    # The processor's files.
    files: dict[str, dict]
    # The sizes of two pictures that the processor leaves as they are.
    sizes: list[tuple[int, int]]
    # What the template writes for an image, and what to give llama.cpp in its place, around its marker.
    placeholder: str
    around: str = ""
    # The start of a tensor's name in `transformers`, and in the published files.
    prefixes: dict[str, str] = field(default_factory=dict)
    # How many different tokens its answers must have between them.
    variety: int = 8


def template(start: str, before: str, image: str, after: str, reply: str) -> str:
    return (
        f"{start}{{% for message in messages %}}{before}"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% elif part.type == 'text' %}}{{{{ part.text }}}}{{% endif %}}"
        f"{{% endfor %}}{{% endif %}}{after}{{% endfor %}}{{% if add_generation_prompt %}}{reply}{{% endif %}}"
    )


BOS = "{{ bos_token }}"
GEMMA_ROLE = "{{ 'model' if message.role == 'assistant' else message.role }}\n"
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
STEPS = {"do_convert_rgb": True, "do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
TEXT = {
    "vocab_size": vocabularies.SIZE,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
}
LIMITS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6}
TOWER = {"hidden_size": 40, "intermediate_size": 28, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
LLAVA = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.multi_modal_projector.": "multi_modal_projector.",
}

IDEFICS3 = Family(
    config={
        "architectures": ["Idefics3ForConditionalGeneration"],
        "model_type": "idefics3",
        "scale_factor": 2,
        "tie_word_embeddings": False,
        "text_config": {**TEXT, **LIMITS, "model_type": "llama", "rope_theta": 1000.0, "pad_token_id": 0},
        "vision_config": {
            **TOWER,
            "model_type": "idefics3",
            "image_size": 32,
            "hidden_act": "gelu_pytorch_tanh",
            "layer_norm_eps": 1e-6,
        },
    },
    specials=[
        *["<|endoftext|>", "<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<image>"],
        "<global-img>",
        *(f"<row_{row}_col_{column}>" for row in [1, 2, 3] for column in [1, 2, 3]),
    ],
    ids={"image_token_id": "<image>"},
    roles={},
    template=template(BOS, "{{ message.role | capitalize }}:", "<image>", "<end_of_utterance>\n", "Assistant:"),
    files={
        "preprocessor_config.json": {
            **STEPS,
            **HALVES,
            "image_processor_type": "Idefics3ImageProcessor",
            "do_image_splitting": True,
            "max_image_size": {"longest_edge": 32},
            "size": {"longest_edge": 96},
            "resample": 1,
        },
        "processor_config.json": {"image_seq_len": 16, "processor_class": "Idefics3Processor"},
    },
    sizes=[(96, 64), (32, 96)],
    placeholder="<image>",
)

# Neither converter writes which layers have a window, so every sixth is global. The seventh shows how that one attends.
GEMMA3 = Family(
    config={
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "mm_tokens_per_image": 81,
        "text_config": {
            **TEXT,
            "model_type": "gemma3_text",
            "num_hidden_layers": 7,
            "intermediate_size": 16,
            "head_dim": 12,
            "query_pre_attn_scalar": 12,
            "sliding_window": 72,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        },
        "vision_config": {
            **TOWER,
            "model_type": "siglip_vision_model",
            "hidden_size": 24,
            "image_size": 72,
            "vision_use_head": False,
        },
    },
    specials=[
        *["<pad>", "<bos>", "<end_of_turn>", "<start_of_turn>"],
        *["<start_of_image>", "<end_of_image>", "<image_soft_token>"],
    ],
    ids={
        "boi_token_index": "<start_of_image>",
        "eoi_token_index": "<end_of_image>",
        "image_token_index": "<image_soft_token>",
    },
    roles={"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"},
    template=template(
        BOS, f"<start_of_turn>{GEMMA_ROLE}", "<start_of_image>", "<end_of_turn>\n", "<start_of_turn>model\n"
    ),
    files={
        "preprocessor_config.json": {
            **STEPS,
            **HALVES,
            "image_processor_type": "Gemma3ImageProcessor",
            "do_pan_and_scan": None,
            "image_seq_length": 81,
            "size": {"height": 72, "width": 72},
            "resample": 2,
        },
        "processor_config.json": {"image_seq_length": 81, "processor_class": "Gemma3Processor"},
    },
    sizes=[(72, 72), (72, 72)],
    placeholder="<start_of_image>",
    around="\n\n",
    variety=5,
    prefixes={**LLAVA, "model.vision_tower.": "vision_tower.vision_model."},
)

GEMMA4_PROCESSOR = {
    **STEPS,
    "image_processor_type": "Gemma4ImageProcessor",
    "do_normalize": False,
    "image_mean": [0.0] * 3,
    "image_std": [1.0] * 3,
    "max_soft_tokens": 280,
    "patch_size": 16,
    "pooling_kernel_size": 3,
    "resample": 3,
}


def gemma4(text: dict, tower: dict) -> Family:
    roles = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    roles |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    return Family(
        config={
            "architectures": ["Gemma4ForConditionalGeneration"],
            "model_type": "gemma4",
            "tie_word_embeddings": True,
            "vision_soft_tokens_per_image": 280,
            "audio_config": None,
            "text_config": {
                **TEXT,
                **LIMITS,
                "model_type": "gemma4_text",
                "sliding_window": 72,
                "global_head_dim": 32,
                "num_kv_shared_layers": 0,
                "vocab_size_per_layer_input": vocabularies.SIZE,
                "final_logit_softcapping": 30.0,
                "rope_parameters": {
                    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
                    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
                },
                **text,
            },
            "vision_config": {
                **TOWER,
                "model_type": "gemma4_vision",
                "hidden_activation": "gelu_pytorch_tanh",
                "num_key_value_heads": 2,
                "pooling_kernel_size": 3,
                "position_embedding_size": 96,
                "rms_norm_eps": 1e-6,
                "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
                **tower,
            },
        },
        specials=["<pad>", "<bos>", "<turn|>", "<|turn>", "<|video|>", *roles.values()],
        ids={
            **{f"{role}_id": token for role, token in roles.items() if role != "eoa_token"},
            "eoa_token_index": "<audio|>",
            "video_token_id": "<|video|>",
        },
        roles=roles,
        template=template(BOS, f"<|turn>{GEMMA_ROLE}", "<|image|>", "<turn|>\n", "<|turn>model\n"),
        files={
            "processor_config.json": {
                "processor_class": "Gemma4Processor",
                "image_seq_length": 280,
                "image_processor": {**GEMMA4_PROCESSOR, "patch_size": 4},
                "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
                "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
            }
        },
        sizes=[(240, 168), (120, 336)],
        placeholder="<|image|>",
    )


QWEN_PROCESSOR = {
    **HALVES,
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "processor_class": "Qwen3VLProcessor",
    "size": {"shortest_edge": 65536, "longest_edge": 16777216},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
}


def qwen(architecture: str, model_type: str, text: dict, deepstack: list[int], tied: bool) -> Family:
    ids = {f"{role}_token_id": f"<|{role}|>" for role in ["vision_start", "vision_end"]}
    ids |= {f"{role}_token_id": f"<|{role}_pad|>" for role in ["image", "video"]}
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    # As many rows as the published limits allow.
    size = {edge: pixels // 16 for edge, pixels in QWEN_PROCESSOR["size"].items()}
    return Family(
        config={
            "architectures": [f"{architecture}ForConditionalGeneration"],
            "model_type": model_type,
            "tie_word_embeddings": tied,
            "text_config": {**TEXT, **LIMITS, "model_type": f"{model_type}_text", "tie_word_embeddings": tied, **text},
            "vision_config": {
                "model_type": model_type,
                "depth": 3 if deepstack else 2,
                "deepstack_visual_indexes": deepstack,
                "hidden_act": "gelu_pytorch_tanh",
                "hidden_size": 24,
                "intermediate_size": 20,
                "out_hidden_size": TEXT["hidden_size"],
                "num_heads": 2,
                "in_channels": 3,
                "num_position_embeddings": 256,
                "patch_size": 4,
                "spatial_merge_size": 2,
                "temporal_patch_size": 2,
            },
        },
        specials=[*vocabularies.CHATML_TOKENS, *ids.values()],
        ids=ids,
        roles={},
        template=template("", "<|im_start|>{{ message.role }}\n", image, "<|im_end|>\n", "<|im_start|>assistant\n"),
        files={"preprocessor_config.json": {**QWEN_PROCESSOR, "patch_size": 4, "size": size}},
        # The position table's own size, since the two programs resize it differently.
        sizes=[(64, 64), (64, 64)],
        placeholder=image,
    )


def sections(*counts: int) -> dict:
    return {"rope_type": "default", "mrope_interleaved": True, "mrope_section": list(counts)}


PIXTRAL_PROCESSOR = {
    **STEPS,
    "image_processor_type": "PixtralImageProcessorFast",
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "size": {"longest_edge": 1540},
    "patch_size": 14,
    "resample": 3,
}

MISTRAL3 = Family(
    config={
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "multimodal_projector_bias": False,
        "projector_hidden_act": "gelu",
        "spatial_merge_size": 2,
        "vision_feature_layer": -1,
        "text_config": {
            **TEXT,
            **LIMITS,
            "model_type": "ministral3",
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": True,
            "sliding_window": None,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1000.0,
                "factor": 16.0,
                "beta_fast": 32.0,
                "beta_slow": 1.0,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.1,
                "original_max_position_embeddings": 128,
            },
        },
        "vision_config": {
            **TOWER,
            "model_type": "pixtral",
            "head_dim": 20,
            "hidden_act": "silu",
            "image_size": 128,
            "num_channels": 3,
            "rope_theta": 10000.0,
        },
    },
    specials=["<pad>", "<s>", "</s>", "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    ids={"image_token_index": "[IMG]"},
    roles={},
    template=template(
        BOS,
        "{{ '' if message.role == 'assistant' else '[INST]' }}",
        "[IMG]",
        "{{ eos_token if message.role == 'assistant' else '[/INST]' }}",
        "",
    ),
    files={
        "preprocessor_config.json": {**PIXTRAL_PROCESSOR, "patch_size": 4, "size": {"longest_edge": 128}},
        "processor_config.json": {
            "processor_class": "PixtralProcessor",
            "image_token": "[IMG]",
            "image_break_token": "[IMG_BREAK]",
            "image_end_token": "[IMG_END]",
            "patch_size": 4,
            "spatial_merge_size": 2,
        },
    },
    sizes=[(96, 64), (32, 96)],
    placeholder="[IMG]",
    prefixes={**LLAVA, "model.vision_tower.": "vision_tower."},
)

# What an image's rows get in the last layer reaches no other token, so two deepstack mergers need three layers.
QWEN3 = {"num_hidden_layers": 3, "rope_theta": 50.0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "norm_topk_prob": True}
DELTA = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 12,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {**sections(3, 3, 2), "rope_theta": 50.0, "partial_rotary_factor": 0.5},
}
FAMILIES = {
    "idefics3": IDEFICS3,
    "gemma3": GEMMA3,
    "gemma4": gemma4(
        {
            "layer_types": ["sliding_attention", "full_attention"],
            "hidden_size_per_layer_input": 8,
            "use_bidirectional_attention": None,
        },
        {"hidden_size": 32, "head_dim": 16, "use_clipped_linears": True, "standardize": False},
    ),
    "gemma4-large": gemma4(
        {
            "num_hidden_layers": 3,
            "layer_types": ["full_attention", "sliding_attention", "full_attention"],
            "hidden_size_per_layer_input": 0,
            "use_bidirectional_attention": "vision",
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
        {"head_dim": 20, "use_clipped_linears": False, "standardize": True},
    ),
    # Ollama's file has no sections. These turn each pair by the same axis as the published ones do.
    "qwen3vl": qwen("Qwen3VL", "qwen3_vl", {**QWEN3, "rope_scaling": sections(3, 3, 2)}, [1, 2], tied=True),
    "qwen3vlmoe": qwen(
        "Qwen3VLMoe", "qwen3_vl_moe", {**QWEN3, **EXPERTS, "rope_scaling": sections(4, 2, 2)}, [0, 1], tied=False
    ),
    "qwen35": qwen("Qwen3_5", "qwen3_5", DELTA, [], tied=True),
    "mistral3": MISTRAL3,
}
