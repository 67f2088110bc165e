//! What becomes of each of llama-server's flags. A row's spellings are parted by spaces, and `*` stands for any ending.

/// Keel's own flag, and llama-server's spellings of it.
pub(super) const RENAMED: &[(&str, &str)] = &[
    ("--hf-repo", "-hf -hfr"),
    ("--hf-file", "-hff"),
    ("--hf-token", "-hft"),
    ("--mmproj", "-mm"),
    ("--draft", "-md --model-draft --spec-draft-model"),
    ("--hf-repo-draft", "-hfd -hfrd --spec-draft-hf"),
];

/// An option that is a number, and the flags that preset it.
pub(super) const NUMBERS: &[(&str, &str)] = &[
    ("temperature", "--temp --temperature"),
    ("top_k", "--top-k"),
    ("top_p", "--top-p"),
    ("min_p", "--min-p"),
    ("typical_p", "--typical --typical-p"),
    ("top_n_sigma", "--top-nsigma --top-n-sigma"),
    ("xtc_probability", "--xtc-probability"),
    ("xtc_threshold", "--xtc-threshold"),
    ("repeat_last_n", "--repeat-last-n"),
    ("repeat_penalty", "--repeat-penalty"),
    ("presence_penalty", "--presence-penalty"),
    ("frequency_penalty", "--frequency-penalty"),
    ("dry_multiplier", "--dry-multiplier"),
    ("dry_base", "--dry-base"),
    ("dry_allowed_length", "--dry-allowed-length"),
    ("dry_penalty_last_n", "--dry-penalty-last-n"),
    ("dynatemp_range", "--dynatemp-range"),
    ("dynatemp_exponent", "--dynatemp-exp"),
    ("mirostat_mode", "--mirostat"),
    ("mirostat_eta", "--mirostat-lr"),
    ("mirostat_tau", "--mirostat-ent"),
    ("seed", "-s --seed"),
    ("num_predict", "-n --predict --n-predict"),
    ("num_keep", "--keep"),
    ("draft_num_predict", "--draft-max --draft-n --spec-draft-n-max"),
];

/// A flag without a value, and the field of a request that it presets.
pub(super) const SWITCHES: &[(&str, &str, bool)] = &[
    ("--ignore-eos", "ignore_eos", true),
    ("--cache-prompt", "cache_prompt", true),
    ("--no-cache-prompt", "cache_prompt", false),
];

/// Flags with a value that would change answers or who can read them, and what to do instead.
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("--ssl-*", "put a proxy with TLS in front of it"),
    ("--api-prefix", "put a proxy in front of it"),
    ("--lora-scaled", "use --lora, or merge the adapter at that scale"),
    ("--control-vector*", "leave it out"),
    ("--override-kv", "write the value into the file"),
    ("-mu --model-url -dr --docker-repo", "download the file, and give it to -m"),
    ("--*-default --fim-qwen-*", "name the model with -hf"),
    ("--lora-init-without-apply --spm-infill", "leave it out"),
];

/// Flags that ask for what Keel does anyway, or without which the model answers as its own files say.
pub(super) const IDLE_SWITCHES: &str = "--jinja --no-jinja --embedding --embeddings --rerank --reranking --metrics --props \
    --slots --no-slots --swa-full --perf --no-perf -e --escape --no-escape -kvo --kv-offload -nkvo --no-kv-offload \
    --repack -nr --no-repack --no-host --mlock --mmap --no-mmap -dio --direct-io -ndio --no-direct-io -cmoe --cpu-moe \
    -cmoed --cpu-moe-draft --spec-draft-cpu-moe --spec-default --spec-draft-backend-sampling --no-spec-* --check-tensors \
    --op-offload --no-op-offload --log-disable -v --verbose --log-verbose --verbose-prompt --log-prefix --no-log-prefix \
    --log-timestamps --no-log-timestamps -bs --backend-sampling -kvu --kv-unified -no-kvu --no-kv-unified \
    --cache-idle-slots --no-cache-idle-slots --context-shift --no-context-shift -sp --special --warmup --no-warmup -cb --cont-batching \
    -nocb --no-cont-batching --mmproj-auto --no-mmproj* --mmproj-offload --reuse-port --webui --ui --no-webui* --no-ui* \
    --webui-mcp-proxy --ui-mcp-proxy -ag --agent -no-ag --no-agent --connect --models-autoload --no-models-autoload \
    --skip-chat-parsing --no-skip-chat-parsing --prefill-assistant --no-prefill-assistant --reasoning-preserve \
    --no-reasoning-preserve --cors-credentials --no-cors-credentials --tts-use-guide-tokens";

/// The same, with a value.
pub(super) const IDLE_VALUES: &str = "-t -tb -td -tbd --threads* -C -Cb -Cd -Cbd -Cr -Crb -Crd --cpu-* --prio* --poll* \
    -b --batch-size -ub --ubatch-size --rope-* --yarn-* -ctv --cache-type-v -ctkd -ctvd --cache-type-*-draft -dt \
    --defrag-thold --numa --rpc --load-mode -devd --device-draft -ot -otd --override-tensor* -ncmoe -ncmoed --n-cpu-moe* \
    -sm --split-mode -ts --tensor-split -mg --main-gpu -fitt -fitc --fit-* --log-file --log-prompts-dir -lv --verbosity \
    --log-verbosity --adaptive-* -ngld --gpu-layers-draft \
    --n-gpu-layers-draft -cd --ctx-size-draft --spec-* --draft-* -lcs -lcd --lookup-cache-* -ctxcp --ctx-checkpoints \
    --swa-checkpoints -cpent --checkpoint-* -cram --cache-ram --cache-reuse -mmu --mmproj-url --image-min-tokens \
    --tags --path --webui-config* --ui-config* --tools* --mcp-servers-* --connect-code --cors-* -to --timeout \
    --sse-ping-interval --slot-* -sps --media-path --models-* --reasoning-format --reasoning-budget-message \
    --sleep-idle-seconds -mv --model-vocoder -hfv -hfrv --hf-repo-v -hffv --hf-file-v";

/// The same, with or without `on`, `off` or `auto`.
pub(super) const IDLE_TOGGLES: &str = "-fa --flash-attn -fit --fit --log-colors";

/// How llama.cpp's names of devices start.
pub(super) const BACKENDS: [&str; 6] = ["CUDA", "ROCm", "Vulkan", "MTL", "SYCL", "CANN"];
