//! `store`, `previous_response_id` and `item_reference`.

use reqwest::Method;
use serde_json::{Value, json};

use crate::conversations::{request, serve_telling, told};
use crate::scripted::{self, CALLER, tide};
use crate::support::{Server, events};

const ROUTE: &str = "/v1/responses";

fn create(server: &Server, fields: Value) -> Value {
    server.ok(ROUTE, request(ROUTE, fields))
}

fn address(response: &Value) -> String {
    format!("{ROUTE}/{}", response["id"].as_str().unwrap())
}

#[test]
fn a_conversation_goes_on_from_a_response_or_an_item_until_that_is_deleted() {
    let server = serve_telling();
    let first = create(&server, json!({ "instructions": "Be brief" }));
    let streamed = events(server.post(
        ROUTE,
        request(ROUTE, json!({ "input": "When?", "previous_response_id": first["id"], "stream": true })),
    ));
    let second = &streamed.last().unwrap()["response"];
    let chained = json!({ "input": "Tell", "previous_response_id": second["id"] });
    assert_eq!(
        told(&server, ROUTE, chained.clone()),
        "[user:Hi][assistant:Noon.][user:When?][assistant:Noon.][user:Tell]"
    );
    let named = json!({ "input": [{ "type": "item_reference", "id": second["output"][0]["id"] }, { "role": "user", "content": "Tell" }] });
    assert_eq!(told(&server, ROUTE, named.clone()), "[assistant:Noon.][user:Tell]");

    assert_eq!(server.get_json(&address(second)), *second);
    assert_eq!(server.request(Method::DELETE, &address(second)).send().unwrap().status(), 200);
    assert_eq!(server.get(&address(second)).status(), 404);
    server.refuses(ROUTE, request(ROUTE, chained), 400, "previous_response_not_found");
    server.refuses(ROUTE, request(ROUTE, named), 400, "input[0] names is not stored");
    assert_eq!(server.get(&address(&create(&server, json!({ "store": false })))).status(), 404);
}

#[test]
fn naming_a_response_is_the_same_as_sending_its_thinking_and_calls_back() {
    let server = scripted::serve(CALLER);
    let first = create(&server, json!({ "tools": [tide()] }));
    let output = first["output"].as_array().unwrap();
    let results = output[2..]
        .iter()
        .map(|call| json!({ "type": "function_call_output", "call_id": call["call_id"], "output": "Noon" }));
    let whole: Value = [json!({ "role": "user", "content": "Hi" })]
        .into_iter()
        .chain(output.clone())
        .chain(results.clone())
        .collect();
    let sent = create(&server, json!({ "input": whole }))["usage"].take();
    let named =
        create(&server, json!({ "input": results.collect::<Value>(), "previous_response_id": first["id"] }))
            ["usage"]
            .take();
    let pages = sent["input_tokens_details"]["cache_write_tokens"].as_u64().unwrap();
    assert!(pages > 0 && named["input_tokens_details"]["cached_tokens"] == pages, "{sent} {named}");
    assert_eq!(sent["input_tokens"], named["input_tokens"]);
}

#[test]
fn the_longest_unused_make_room() {
    let server = scripted::serve_with(&["Noon."], &[("KEEL_RESPONSE_MEMORY", "20KiB")]);
    let large = || create(&server, json!({ "metadata": { "note": "x".repeat(4000) } }));
    let [used, unused] = [large(), large()];
    for _ in 0..4 {
        assert!(large()["store"] == true && server.get(&address(&used)).status() == 200);
    }
    assert_eq!(server.get(&address(&unused)).status(), 404);
    assert_eq!(create(&server, json!({ "metadata": { "note": "x".repeat(30_000) } }))["store"], false);
    assert_eq!(server.get(&address(&used)).status(), 200);
}
