//! Models that say what a test tells them to: each token of the script predicts the next.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::support::{Home, Server, fixture, merged, read_json};

const WIDTH: usize = 64;
const END: usize = 2;
/// ChatML that shows Qwen 3's marks for tools and thinking.
const TEMPLATE: &str = "{% if tools %}{{ tools | tojson }}{% endif %}{% for message in messages %}\
    <|im_start|>{{ message.role }}\n{{ message.content }}{% for call in message.tool_calls %}<tool_call>\
    {{ call.function | tojson }}</tool_call>{% endfor %}{{ message.name }}<|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n{% if enable_thinking is false %}<think></think>{% endif %}";

/// Thinks, speaks and makes two calls.
pub const CALLER: &[&str] = &[
    "<think>",
    "\nWhich ",
    "ports?",
    "</th",
    "ink>\n\n",
    "Looking.",
    "<tool",
    "_call>\n{\"name\": \"tide\", ",
    "\"arguments\": {\"port\": \"Brest\"}}",
    "\n</tool_call>\n<tool_call>\n",
    "{\"name\": \"tide\", \"arguments\": {\"port\": \"Cork\"}}\n</tool_call>",
];

pub fn tide() -> Value {
    let port = json!({ "type": ["string", "null"], "enum": ["Brest", "Cork", null] });
    let parameters = json!({ "type": "object", "properties": { "port": port }, "required": ["port"] });
    json!({ "name": "tide", "description": "High water", "parameters": parameters })
}

/// Serves the script as `scripted`.
pub fn serve(script: &[impl AsRef<[u8]>]) -> Server {
    serve_with(script, &[])
}

pub fn serve_with(script: &[impl AsRef<[u8]>], settings: &[(&str, &str)]) -> Server {
    let home = Home::new();
    let folder = write(home.0.path(), script);
    Server::from(home.keel().arg("serve").arg(folder).envs(settings.iter().copied())).owning(home)
}

/// `settings` are added to its `tokenizer_config.json`.
pub fn serve_configured(script: &[impl AsRef<[u8]>], settings: Value) -> Server {
    let home = Home::new();
    let folder = write(home.0.path(), script);
    let file = folder.join("tokenizer_config.json");
    fs::write(&file, merged(read_json(&file), settings).to_string()).unwrap();
    Server::from(home.keel().arg("serve").arg(folder)).owning(home)
}

/// The model ends its turn after the script, unless the last piece is an earlier one, which makes a
/// loop. A piece such as `<|name|>` is a control token.
pub fn write(parent: &Path, script: &[impl AsRef<[u8]>]) -> PathBuf {
    let mut tokenizer = read_json(&fixture("llama/tokenizer.json"));
    let ids: Vec<usize> = script.iter().map(|piece| add(&mut tokenizer, piece.as_ref())).collect();
    let count = tokenizer["model"]["vocab"].as_object().unwrap().len();
    let state = |id: usize| ids.iter().position(|known| *known == id).map_or(0, |at| at + 1);
    let (mut embedding, mut head) = (vec![0.0; count * WIDTH], vec![0.0; count * WIDTH]);
    (0..count).for_each(|id| embedding[id * WIDTH + state(id)] = 1.0);
    ids.iter().chain(&[END]).enumerate().for_each(|(state, id)| head[id * WIDTH + state] = 8.0);

    let mut tensors = vec![
        ("model.embed_tokens".to_string(), vec![count, WIDTH], embedding),
        ("lm_head".into(), vec![count, WIDTH], head),
    ];
    for name in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
        tensors.push((format!("model.{name}"), vec![WIDTH], vec![1.0; WIDTH]));
    }
    for name in ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"]
    {
        tensors.push((format!("model.layers.0.{name}_proj"), vec![WIDTH; 2], vec![0.0; WIDTH * WIDTH]));
    }
    let config = json!({
        "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1,
        "num_attention_heads": 2, "max_position_embeddings": 1 << 17, "rms_norm_eps": 1e-5, "vocab_size": count,
        "eos_token_id": END,
    });
    let folder = parent.join("scripted");
    fs::create_dir_all(&folder).unwrap();
    let settings = json!({ "eos_token": "<|im_end|>", "chat_template": TEMPLATE });
    for (name, contents) in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", settings)] {
        fs::write(folder.join(format!("{name}.json")), contents.to_string()).unwrap();
    }
    write_tensors(&folder.join("model.safetensors"), tensors);
    folder
}

/// No merge leads to a new token, so no prompt has it.
fn add(tokenizer: &mut Value, piece: &[u8]) -> usize {
    let is_shown = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let letter = |byte: &u8| match is_shown(byte) {
        true => char::from(*byte),
        false => char::from_u32(256 + (0..*byte).filter(|lower| !is_shown(lower)).count() as u32).unwrap(),
    };
    let spelled: String = piece.iter().map(letter).collect();
    let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
    let next = vocabulary.len();
    let id = vocabulary.entry(&spelled).or_insert(next.into()).as_u64().unwrap() as usize;
    if piece.starts_with(b"<|") && id == next {
        let added = json!({ "id": id, "content": spelled, "special": true });
        tokenizer["added_tokens"].as_array_mut().unwrap().push(added);
    }
    id
}

/// Each tensor's name, less `.weight`, with its shape and values.
pub fn write_tensors(path: &Path, tensors: Vec<(String, Vec<usize>, Vec<f32>)>) {
    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, shape, values) in tensors {
        let start = data.len();
        data.extend(values.into_iter().flat_map(f32::to_le_bytes));
        let entry = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, data.len()] });
        header.insert(format!("{name}.weight"), entry);
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    fs::write(path, [(header.len() as u64).to_le_bytes().into(), header, data].concat()).unwrap();
}
