//! A small editor, which talks to a server through a pair of pipes.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufReader, PipeWriter};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use lsp_server::{Message, Notification, Request, ResponseError};
use lsp_types::{Diagnostic, PublishDiagnosticsParams, Url};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The specs that the server is told are shipped.
const LIBRARY: &[(&str, &str)] = &[("shipped.gk", "/// Half of a value.\nfn half(x) = x / 2;\n")];

pub struct Client {
    pub folder: PathBuf,
    pub input: PipeWriter,
    /// The server's requests and notifications so far, other than diagnostics.
    pub heard: Vec<Value>,
    output: Receiver<Message>,
    server: JoinHandle<io::Result<()>>,
    shown: HashMap<Url, PublishDiagnosticsParams>,
    /// Gives each request its id and each text its version.
    counter: i32,
    _temporary: TempDir,
}

impl Client {
    /// Starts a server in an empty folder, and says nothing to it.
    pub fn silent() -> Self {
        let ((server_input, input), (output, server_output)) = (io::pipe().unwrap(), io::pipe().unwrap());
        // A main thread's stack, which is what `gk lsp` has.
        let server = thread::Builder::new().stack_size(8 << 20);
        let server = server.spawn(|| gk_lsp::serve(server_input, server_output, LIBRARY)).unwrap();
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut output = BufReader::new(output);
            while Message::read(&mut output).unwrap().is_some_and(|message| sender.send(message).is_ok()) {}
        });
        let temporary = TempDir::with_prefix("spécs and more ").unwrap();
        let folder = temporary.path().canonicalize().unwrap();
        let (heard, shown, counter) = Default::default();
        Self { folder, input, heard, output: receiver, server, shown, counter, _temporary: temporary }
    }

    pub fn new() -> Self {
        let mut client = Self::silent();
        client.request("initialize", json!({ "capabilities": {} })).unwrap();
        client.notify("initialized", json!({}));
        client
    }

    /// The address of a file in the folder. A name that is an address already stays as it is.
    pub fn uri(&self, name: &str) -> Url {
        Url::parse(name).unwrap_or_else(|_| Url::from_file_path(self.folder.join(name)).unwrap())
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), text).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        Message::from(Notification::new(method.to_owned(), params)).write(&mut self.input).unwrap();
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value, ResponseError> {
        self.counter += 1;
        Message::from(Request::new(self.counter.into(), method.to_owned(), params)).write(&mut self.input).unwrap();
        loop {
            if let Message::Response(response) = self.receive() {
                assert_eq!(response.id, self.counter.into());
                return response.response_result;
            }
        }
    }

    fn receive(&mut self) -> Message {
        let message = self.output.recv_timeout(Duration::from_secs(60)).expect("the server is silent or gone");
        match &message {
            Message::Notification(notice) if notice.method == "textDocument/publishDiagnostics" => {
                let params: PublishDiagnosticsParams = serde_json::from_value(notice.params.clone()).unwrap();
                self.shown.insert(params.uri.clone(), params);
            }
            Message::Response(_) => {}
            other => self.heard.push(serde_json::to_value(other).unwrap()),
        }
        message
    }

    /// Opens a spec or replaces its text, and does not wait.
    pub fn send(&mut self, name: &str, text: &str) {
        self.counter += 1;
        let (uri, version) = (self.uri(name), self.counter);
        if self.shown.get(&uri).is_some_and(|shown| shown.version.is_some()) {
            let document = json!({ "uri": uri, "version": version });
            let params = json!({ "textDocument": document, "contentChanges": [{ "text": text }] });
            self.notify("textDocument/didChange", params);
        } else {
            let document = json!({ "uri": uri, "languageId": "gk", "version": version, "text": text });
            self.notify("textDocument/didOpen", json!({ "textDocument": document }));
        }
    }

    /// Opens a spec or replaces its text, and waits for the diagnostics of that version.
    pub fn edit(&mut self, name: &str, text: &str) -> Vec<Diagnostic> {
        self.send(name, text);
        let uri = self.uri(name);
        while self.shown.get(&uri).is_none_or(|shown| shown.version != Some(self.counter)) {
            self.receive();
        }
        self.shown[&uri].diagnostics.clone()
    }

    /// Waits until a file shows this many diagnostics.
    pub fn wait_for(&mut self, name: &str, count: usize) -> Vec<Diagnostic> {
        let uri = self.uri(name);
        while self.shown.get(&uri).is_none_or(|shown| shown.diagnostics.len() != count) {
            self.receive();
        }
        self.shown[&uri].diagnostics.clone()
    }

    /// Asks `textDocument/<what>` about a place.
    pub fn ask(&mut self, what: &str, name: &str, position: lsp_types::Position) -> Value {
        let params = json!({ "textDocument": { "uri": self.uri(name) }, "position": position });
        self.request(&format!("textDocument/{what}"), params).unwrap()
    }

    /// Closes the connection, and gives the server's result.
    pub fn leave(self) -> io::Result<()> {
        drop(self.input);
        self.server.join().unwrap()
    }
}

/// The folder of the shipped specs.
pub fn ops() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ops").canonicalize().unwrap()
}
