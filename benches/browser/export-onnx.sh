#!/bin/sh
# Exports a model for `browser.py --onnx`, with ONNX Runtime's own builder, which fuses attention and norms.
# Needs a `python` with onnxruntime-genai 0.18.0, onnx, onnx-ir, torch and transformers.
#
# usage: export-onnx.sh SAFETENSORS_FOLDER FOLDER
set -eu
from=$1 to=$2 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$to/onnx"
cp "$from/config.json" "$from/generation_config.json" "$from/tokenizer.json" "$from/tokenizer_config.json" "$to"

# usage: build NAME PRECISION [OPTION...]
build() {
    name=$1 precision=$2
    shift 2
    # Without prune_lm_head, a prefill computes logits for every token.
    python -m onnxruntime_genai.models.builder -i "$from" -o "$scratch/$name" -c "$scratch" -p "$precision" -e webgpu \
        --extra_options use_webgpu_fp32=true prune_lm_head=true hf_token=false "$@"
    python - "$scratch/$name" "$to/onnx/model_$name.onnx" <<'END'
import json, sys
import onnx

model = onnx.load(f"{sys.argv[1]}/model.onnx")
head = json.load(open(f"{sys.argv[1]}/genai_config.json"))["model"]["decoder"]["head_size"]
# transformers.js cannot size an empty cache whose heads have no fixed size.
for value in [*model.graph.input, *model.graph.output, *model.graph.value_info]:
    for dimension in value.type.tensor_type.shape.dim:
        if dimension.dim_param == "kv_cache_dim":
            dimension.dim_value = head
onnx.save(model, sys.argv[2])
END
}

build fp32 fp32
# Which is faster, activations in floats or in bytes, depends on the device.
build q4 int4 accuracy_level=0
build q4_int8 int4 accuracy_level=4
build q8 int8 accuracy_level=0
build q8_int8 int8 accuracy_level=4

# What transformers.js loads by default on wasm.
python - "$to/onnx" <<'END'
import sys
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic

files = [f"{sys.argv[1]}/model_{name}.onnx" for name in ["fp32", "quantized"]]
quantize_dynamic(*files, ["MatMul"], per_channel=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})
END
