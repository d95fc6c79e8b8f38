//! Starting, stopping, and messages that make no sense.

use std::io::Write;

use lsp_server::ErrorCode;
use lsp_types::Position;
use serde_json::{Value, json};

use crate::client::Client;

fn refusal(client: &mut Client, method: &str) -> i32 {
    client.request(method, json!({})).unwrap_err().code
}

#[test]
fn requests_are_answered_only_between_initialize_and_shutdown() {
    let mut client = Client::silent();
    assert_eq!(refusal(&mut client, "textDocument/hover"), ErrorCode::ServerNotInitialized as i32);
    let answer = client.request("initialize", json!({ "capabilities": {} })).unwrap();
    for provider in ["hoverProvider", "definitionProvider", "documentFormattingProvider"] {
        assert_eq!(answer["capabilities"][provider], true);
    }
    assert_eq!(refusal(&mut client, "initialize"), ErrorCode::InvalidRequest as i32);
    assert_eq!(client.request("shutdown", Value::Null).unwrap(), Value::Null);
    assert_eq!(refusal(&mut client, "textDocument/hover"), ErrorCode::InvalidRequest as i32);
    client.notify("exit", Value::Null);
    client.leave().unwrap();
}

#[test]
fn leaving_without_shutdown_is_an_error() {
    assert!(Client::new().leave().unwrap_err().to_string().contains("without a `shutdown`"));
}

#[test]
fn bad_messages_are_refused_or_logged_and_the_server_goes_on() {
    let mut client = Client::new();
    assert_eq!(refusal(&mut client, "textDocument/rename"), ErrorCode::MethodNotFound as i32);
    assert_eq!(refusal(&mut client, "textDocument/hover"), ErrorCode::InvalidParams as i32);
    client.notify("$/cancelRequest", json!({ "id": 1 }));
    client.notify("textDocument/didOpen", json!({ "textDocument": 3 }));
    client.input.write_all(b"Content-Length: 5\r\n\r\n{oops").unwrap();
    assert_eq!(client.ask("hover", "unopened.gk", Position::new(0, 0)), Value::Null);
    let methods: Vec<_> = client.heard.iter().map(|message| &message["method"]).collect();
    assert_eq!(methods, ["window/logMessage"; 2]);
}

#[test]
fn files_are_watched_if_the_editor_offers_to() {
    let mut client = Client::silent();
    let capabilities = json!({ "workspace": { "didChangeWatchedFiles": { "dynamicRegistration": true } } });
    client.request("initialize", json!({ "capabilities": capabilities })).unwrap();
    client.notify("initialized", json!({}));
    client.edit("a.gk", "");
    let registration = &client.heard[0]["params"]["registrations"][0];
    assert_eq!(registration["registerOptions"]["watchers"][0]["globPattern"], "**/*.gk");
}
