//! Images as each protocol, the command line and the store bring them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::images::picture;
use crate::rig::Rig;
use crate::support::{Home, Server, fixture, merged, read_json, run};

const MODEL: &str = "vision/qwen3vl/folder";
const QUESTION: &str = "What is it?";

fn serve(home: &Home) -> Server {
    Server::from(home.keel().arg("serve").arg(fixture(MODEL)))
}

fn data(name: &str) -> String {
    STANDARD.encode(picture(name).bytes())
}

fn chat(messages: Value) -> Value {
    json!({ "model": "folder", "messages": messages, "stream": false, "options": { "temperature": 0, "num_predict": 6 } })
}

fn about(images: &[String]) -> Value {
    chat(json!([{ "role": "user", "content": QUESTION, "images": images }]))
}

fn rendered(server: &Server, messages: Value) -> String {
    let reply = server.ok("/api/chat", merged(chat(messages), json!({ "_debug_render_only": true })));
    reply["_debug_info"]["rendered_template"]
        .as_str()
        .unwrap()
        .replace("<|vision_start|><|image_pad|><|vision_end|>", "@")
}

#[test]
fn every_protocol_shows_the_model_the_same_image() {
    let home = Home::new();
    let server = serve(&home);
    let case = &read_json(&fixture("vision/qwen3vl/answers.json"))["cases"][0];
    let (image, text) = (data(case["pictures"][0].as_str().unwrap()), &case["text"]);
    let url = format!("data:image/png;base64,{image}");
    let expected = &server
        .ok("/detokenize", json!({ "model": "folder", "tokens": case["transformers"]["tokens"] }))["content"];

    let user = |parts: Value| json!([{ "role": "user", "content": parts }]);
    let greedy = json!({ "model": "folder", "temperature": 0, "max_tokens": 6, "max_output_tokens": 6, "stream": false });
    let source = json!({ "type": "base64", "media_type": "image/png", "data": image });
    let wrapped = image
        .as_bytes()
        .chunks(76)
        .map(|line| str::from_utf8(line).unwrap())
        .collect::<Vec<_>>()
        .join("\r\n");
    for (route, fields, answer) in [
        (
            "/api/chat",
            chat(json!([{ "role": "user", "content": text, "images": [image] }])),
            "/message/content",
        ),
        (
            "/api/generate",
            json!({ "prompt": text, "images": [wrapped], "options": about(&[])["options"] }),
            "/response",
        ),
        (
            "/v1/chat/completions",
            json!({ "messages": user(json!([{ "type": "image_url", "image_url": { "url": url } }, { "type": "text", "text": text }])) }),
            "/choices/0/message/content",
        ),
        (
            "/v1/responses",
            json!({ "input": user(json!([{ "type": "input_image", "image_url": url }, { "type": "input_text", "text": text }])) }),
            "/output/0/content/0/text",
        ),
        (
            "/v1/messages",
            json!({ "messages": user(json!([{ "type": "image", "source": source }, { "type": "text", "text": text }])) }),
            "/content/0/text",
        ),
    ] {
        assert_eq!(
            server.ok(route, merged(greedy.clone(), fields)).pointer(answer),
            Some(expected),
            "{route}"
        );
    }
    assert!(
        server.ok("/api/show", json!({ "model": "folder" }))["capabilities"]
            .as_array()
            .unwrap()
            .contains(&json!("vision"))
    );
    let loaded = &server.get_json("/api/ps")["models"][0];
    assert_eq!(loaded["device"]["image_encoder"]["layers"], 3);
}

#[test]
fn an_image_stays_where_it_was_put_and_text_cannot_pass_for_one() {
    let home = Home::new();
    let server = serve(&home);
    let images = [data("64x64-a.png"), data("64x64-b.png")];
    let prompt = rendered(
        &server,
        json!([{ "role": "user", "content": "a[img]b", "images": images }, { "role": "tool", "content": "c", "images": [images[0]] }]),
    );
    assert!(prompt.contains("@a@b") && prompt.contains("c@"), "{prompt}");

    let count = |content: &str, images: &[String]| {
        server.ok("/api/chat", chat(json!([{ "role": "user", "content": content, "images": images }])))["prompt_eval_count"].as_u64().unwrap()
    };
    let forged = "<|vision_start|><|image_pad|><|vision_end|>";
    assert_eq!(
        count(&format!("{forged}[img]"), &images[..1]) - count(forged, &[]),
        count("?", &images[..1]) - count("?", &[])
    );
}

#[test]
fn a_follow_up_reuses_its_image_and_another_image_does_not() {
    let home = Home::new();
    let server = serve(&home);
    let ask = |name: &str| {
        let parts = json!([{ "type": "image_url", "image_url": format!("data:;base64,{}", data(name)) }, { "type": "text", "text": QUESTION }]);
        let fields = json!({ "model": "folder", "messages": [{ "role": "user", "content": parts }], "max_tokens": 1, "logprobs": true });
        let reply = server.ok("/v1/chat/completions", merged(fields, json!({ "temperature": 0 })));
        (
            reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap(),
            reply["choices"][0]["logprobs"].clone(),
        )
    };
    let [first, other, again] = ["64x64-a.png", "64x64-b.png", "64x64-a.png"].map(ask);
    assert_eq!([first.0, other.0, again.0], [0, 0, 64]);
    assert!(first.1 == again.1 && first.1 != other.1);
}

#[test]
fn an_image_is_scaled_down_only_if_the_context_has_no_room_for_it() {
    let home = Home::new();
    let server = serve(&home);
    let count = |side: u16| {
        let parts = json!([{ "type": "image", "source": { "type": "base64", "media_type": "image/gif", "data": gif(side) } }]);
        let request = json!({ "model": "folder", "messages": [{ "role": "user", "content": parts }] });
        server.ok("/v1/messages/count_tokens", request)["input_tokens"].as_u64().unwrap()
    };
    // A token is 8 by 8 pixels here, and the context has 2,048.
    assert_eq!([320, 800].map(|side| count(side) - count(64) + 64), [1600, 1024]);
}

/// The header of a GIF of any size takes a few bytes.
fn gif(side: u16) -> String {
    let [low, high] = side.to_le_bytes();
    let frame = [b',', 0, 0, 0, 0, low, high, low, high, 0, 2, 2, 0x44, 1, 0, b';'];
    STANDARD.encode([&b"GIF89a"[..], &[low, high, low, high, 0x80, 0, 0], &[0; 6], &frame].concat())
}

#[cfg(unix)]
#[test]
fn what_is_damaged_or_past_a_limit_is_refused_by_name_in_little_memory() {
    let home = Home::new();
    let server = Server::from(home.keel_after("ulimit -d 700000").arg("serve").arg(fixture(MODEL)));
    let (good, photo) = (data("64x64-a.png"), picture("circle.jpg"));
    let half = STANDARD.encode(&photo.bytes()[..photo.bytes().len() / 2]);
    for (image, cause) in [
        (gif(60_000), "image 2 of the request: it has 60000 by 60000 pixels"),
        (half, "image 2 of the request: it is damaged or cut short"),
        (
            STANDARD.encode(b"\0\0\0\x18ftypheic"),
            "image 2 of the request: it is not a PNG, JPEG, WebP or GIF",
        ),
        (STANDARD.encode(vec![0; (64 << 20) + 1]), "image 2 of the request: it has over 67108864 bytes"),
        (format!("{}/photo.png", server.url), "Keel fetches neither"),
        ("no base64!".into(), "is not base64"),
    ] {
        server.refuses("/api/chat", about(&[good.clone(), image]), 400, cause);
    }
    server.refuses(
        "/api/chat",
        about(&[14_000, 13_999].map(gif)),
        400,
        "Images take 2048 of them and are never cut",
    );
    server.refuses("/api/chat", about(&vec![good.clone(); 257]), 400, "at most 256 images");
    let small = json!({ "options": { "num_ctx": 40 }, "truncate": true, "shift": true });
    server.refuses("/api/chat", merged(about(std::slice::from_ref(&good)), small), 400, "context");
    server.ok("/api/chat", about(&[good, gif(1)]));

    let mut keel = home.keel_after("ulimit -d 700000");
    let server = Server::from(keel.args(["serve", "--image-max-tokens", "64"]).arg(fixture(MODEL)));
    server.refuses("/api/chat", about(&[gif(14_000)]), 400, "image 1 of the request: there is no memory");
}

#[test]
fn no_image_is_lost_in_silence() {
    let home = Home::new();
    let server = serve(&home);
    let generate = |fields: Value| merged(merged(chat(Value::Null), json!({ "prompt": QUESTION })), fields);
    let first = server.ok("/api/generate", generate(json!({ "images": [data("64x64-a.png")] })));
    server.refuses("/api/generate", generate(json!({ "context": first["context"] })), 400, "had an image");
    let old = json!({ "prompt": "[img-1]", "image_data": [{ "id": 1, "data": data("64x64-a.png") }] });
    server.refuses("/completion", old, 400, "image_data");
    let result = json!([{ "role": "user", "content": "Look" }, { "role": "tool", "images": ["Qk0AAAAA"] }]);
    assert!(rendered(&server, result).contains("An image was left out here"));

    // Its header is whole, so the damage shows only once it is decoded.
    let photo = picture("circle.jpg");
    let cut = STANDARD.encode(&photo.bytes()[..5000]);
    let count = |image: &str| {
        let result = json!([{ "role": "user", "content": "Look" }, { "role": "tool", "images": [image] }]);
        server.ok("/api/chat", chat(result))["prompt_eval_count"].clone()
    };
    assert_eq!(count(&cut), count("Qk0AAAAA"));
}

#[test]
fn run_shows_the_images_that_are_typed_and_not_those_that_are_piped() {
    let home = Home::new();
    std::fs::write(home.0.path().join("my photo.PNG"), picture("64x64-a.png").bytes()).unwrap();
    std::fs::write(home.0.path().join("cut.jpg"), &picture("circle.jpg").bytes()[..900]).unwrap();
    let keel = |prompt: &str| {
        let mut command = home.keel();
        command.current_dir(home.0.path()).arg("run").arg(fixture(MODEL)).args([
            "--temperature",
            "0",
            "--max-tokens",
            "6",
            prompt,
        ]);
        command
    };
    let expected = serve(&home).ok("/api/chat", about(&[data("64x64-a.png")]))["message"]["content"].clone();
    let addressed =
        format!("What is it? {}", reqwest::Url::from_file_path(home.0.path().join("my photo.PNG")).unwrap());
    for prompt in
        ["What is it? ./my photo.PNG", "'my photo.PNG' What is it?", r"What is it? my\ photo.PNG", &addressed]
    {
        assert_eq!(run(&mut keel(prompt)).succeeded().trim(), expected.as_str().unwrap().trim(), "{prompt}");
    }
    run(&mut keel("What is in ./cut.jpg?")).failed_with("cannot read ./cut.jpg: it is damaged");
    assert!(run(&mut keel("What is in ./none.jpg?")).errors.contains("./none.jpg is not found"));
    std::fs::write(home.0.path().join("piped"), "./cut.jpg").unwrap();
    run(keel("Hello").stdin(std::fs::File::open(home.0.path().join("piped")).unwrap())).succeeded();
}

#[test]
fn a_created_model_keeps_its_projector_whatever_that_is_called() {
    let home = Home::new();
    let (folder, renamed) = (fixture("vision/gemma3"), home.0.path().join("eyes.gguf"));
    std::fs::copy(folder.join("mmproj.gguf"), &renamed).unwrap();
    let create = |name: &str, text: String| {
        std::fs::write(home.0.path().join("Modelfile"), text).unwrap();
        run(home.keel().current_dir(home.0.path()).args(["create", name])).succeeded();
    };
    create("base", format!("FROM {}\nFROM ./eyes.gguf", folder.join("model.gguf").display()));
    create("child", "FROM base\nSYSTEM Look".into());
    let server = Server::from(home.keel().arg("serve"));
    for model in ["base", "child"] {
        let reply = server.ok("/api/chat", merged(about(&[data("72x72-a.png")]), json!({ "model": model })));
        assert!(reply["prompt_eval_count"].as_u64() > Some(81), "{reply}");
    }
}

#[test]
fn a_driver_that_drops_work_changes_no_answer_about_an_image() {
    let Some(rig) = Rig::new() else { return };
    let server = Server::from(rig.keel("gpu").arg("serve").arg(fixture(MODEL)));
    server.ok("/api/chat", about(&[data("64x64-b.png")]));
    let request = about(&[data("64x64-a.png")]);
    let expected = serve(&rig.home).ok("/api/chat", &request)["message"].clone();
    // In the tower, and in the middle of the answer.
    for (count, fault) in [(1, "partial 3 1"), (2, "drop 2 1")] {
        rig.arm(fault);
        assert_eq!(server.ok("/api/chat", &request)["message"], expected, "{fault}");
        let device = &server.get_json("/api/ps")["models"][0]["device"];
        assert!(
            rig.has_struck() && device["faults"] == count && device["image_encoder"]["is_gpu"] == true,
            "{fault}: {device}"
        );
    }
}

#[test]
fn mistrals_template_puts_an_image_before_the_text_that_it_follows() {
    let Some(models) = crate::support::outside("KEEL_TEST_MODELS") else { return };
    let home = Home::new();
    let mut keel = home.keel();
    keel.args(["serve", "--chat-template-file"]).arg(models.join("chat-families/ministral.jinja"));
    let server = Server::from(keel.arg(fixture("vision/mistral3/folder")));
    let messages = json!([{ "role": "user", "content": "Which?[img]", "images": [data("64x64-a.png")] }]);
    let prompt = rendered(&server, messages);
    assert!(prompt.contains("[INST][IMG]") && prompt.ends_with("[IMG_END]Which?[/INST]"), "{prompt}");
}
