//! The protocol: the server's life cycle, and which function answers each message.

use std::fmt::Display;
use std::io::{self, Write};

use lsp_server::{ErrorCode, Message, RequestId, Response};
use lsp_types::notification::{self, Notification};
use lsp_types::request::{self, Request};
use lsp_types::{
    CompletionOptions, HoverProviderCapability, InitializeResult, LogMessageParams, MessageType, OneOf, Registration,
    RegistrationParams, ServerCapabilities, ServerInfo, TextDocumentSyncKind, TextDocumentSyncOptions,
};
use serde_json::{Value, json};

use crate::diagnostics::Publisher;
use crate::workspace::Workspace;
use crate::{completion, formatting, navigation};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    Running,
    ShutDown,
}

pub struct Server<'a, W> {
    output: W,
    stage: Stage,
    has_exited: bool,
    /// Whether the editor can be asked to report changes to files on disk.
    can_watch: bool,
    workspace: Workspace<'a>,
    publisher: Publisher,
}

impl<'a, W: Write> Server<'a, W> {
    pub fn new(output: W, library: &'a [(&'a str, &'a str)]) -> Self {
        let (workspace, publisher) = (Workspace::new(library), Publisher::default());
        Self { output, stage: Stage::Starting, has_exited: false, can_watch: false, workspace, publisher }
    }

    pub fn is_shut_down(&self) -> bool {
        self.stage == Stage::ShutDown
    }

    pub fn has_exited(&self) -> bool {
        self.has_exited
    }

    pub fn handle(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Request(request) => Message::from(self.respond(request)).write(&mut self.output),
            Message::Notification(notice) if notice.method == notification::Exit::METHOD => {
                self.has_exited = true;
                Ok(())
            }
            Message::Notification(_) if self.stage != Stage::Running => Ok(()),
            Message::Notification(notice) if notice.method == notification::Initialized::METHOD => self.watch_files(),
            Message::Notification(notice) => self.apply(notice).or_else(|error| self.log(&error)),
            Message::Response(_) => Ok(()),
        }
    }

    /// Checks the specs that have changed, and sends their diagnostics.
    pub fn publish(&mut self) -> io::Result<()> {
        if self.stage == Stage::Running {
            for params in self.publisher.update(&self.workspace) {
                self.notify::<notification::PublishDiagnostics>(params)?;
            }
        }
        Ok(())
    }

    /// Says in the editor's log why a message was ignored.
    pub fn log(&mut self, why: &dyn Display) -> io::Result<()> {
        // The reason can quote a whole file.
        let message = format!("ignored a message: {:.300}", why.to_string());
        self.notify::<notification::LogMessage>(LogMessageParams { typ: MessageType::WARNING, message })
    }

    fn notify<N: Notification>(&mut self, params: N::Params) -> io::Result<()> {
        Message::from(lsp_server::Notification::new(N::METHOD.to_owned(), params)).write(&mut self.output)
    }

    fn respond(&mut self, lsp_server::Request { id, method, params }: lsp_server::Request) -> Response {
        use request::{Completion, Formatting, GotoDefinition, HoverRequest, Initialize, Shutdown};
        match (self.stage, method.as_str()) {
            (Stage::Starting, Initialize::METHOD) => {
                let watching = &params["capabilities"]["workspace"]["didChangeWatchedFiles"];
                (self.stage, self.can_watch) = (Stage::Running, watching["dynamicRegistration"] == true);
                Response::new_ok(id, introduction())
            }
            (Stage::Starting, _) => refuse(id, ErrorCode::ServerNotInitialized, "`initialize` must come first"),
            (Stage::ShutDown, _) => refuse(id, ErrorCode::InvalidRequest, "the server has shut down"),
            (_, Initialize::METHOD) => refuse(id, ErrorCode::InvalidRequest, "the server is initialized already"),
            (_, Shutdown::METHOD) => {
                self.stage = Stage::ShutDown;
                Response::new_ok(id, ())
            }
            (_, HoverRequest::METHOD) => self.answer::<HoverRequest>(id, params, navigation::hover),
            (_, GotoDefinition::METHOD) => self.answer::<GotoDefinition>(id, params, navigation::definition),
            (_, Completion::METHOD) => self.answer::<Completion>(id, params, completion::complete),
            (_, Formatting::METHOD) => self.answer::<Formatting>(id, params, formatting::format),
            _ => refuse(id, ErrorCode::MethodNotFound, format!("unknown method `{method}`")),
        }
    }

    fn answer<R: Request>(&self, id: RequestId, params: Value, by: fn(&Workspace, R::Params) -> R::Result) -> Response {
        match serde_json::from_value(params) {
            Ok(params) => Response::new_ok(id, by(&self.workspace, params)),
            Err(error) => refuse(id, ErrorCode::InvalidParams, error),
        }
    }

    fn apply(
        &mut self,
        lsp_server::Notification { method, params }: lsp_server::Notification,
    ) -> serde_json::Result<()> {
        use notification::{
            DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument, DidOpenTextDocument,
            DidSaveTextDocument,
        };
        match method.as_str() {
            DidOpenTextDocument::METHOD => {
                let opened = parse::<DidOpenTextDocument>(params)?.text_document;
                self.publisher.invalidate(&opened.uri);
                self.workspace.set(opened.uri, opened.version, opened.text);
            }
            DidChangeTextDocument::METHOD => {
                let mut params = parse::<DidChangeTextDocument>(params)?;
                // The server asks for the whole text at each change, so only the last one counts.
                if let Some(change) = params.content_changes.pop() {
                    self.publisher.invalidate(&params.text_document.uri);
                    self.workspace.set(params.text_document.uri, params.text_document.version, change.text);
                }
            }
            DidCloseTextDocument::METHOD => {
                let closed = parse::<DidCloseTextDocument>(params)?.text_document;
                self.publisher.invalidate(&closed.uri);
                self.workspace.close(&closed.uri);
            }
            DidSaveTextDocument::METHOD | DidChangeWatchedFiles::METHOD => self.publisher.invalidate_all(),
            _ => {}
        }
        Ok(())
    }

    fn watch_files(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.can_watch) {
            return Ok(());
        }
        let registrations = vec![Registration {
            id: "specs".to_owned(),
            method: notification::DidChangeWatchedFiles::METHOD.to_owned(),
            register_options: Some(json!({ "watchers": [{ "globPattern": "**/*.gk" }] })),
        }];
        let method = request::RegisterCapability::METHOD.to_owned();
        let request = lsp_server::Request::new(0.into(), method, RegistrationParams { registrations });
        Message::from(request).write(&mut self.output)
    }
}

fn parse<N: Notification>(params: Value) -> serde_json::Result<N::Params> {
    serde_json::from_value(params)
}

fn refuse(id: RequestId, code: ErrorCode, why: impl Display) -> Response {
    Response::new_err(id, code as i32, why.to_string())
}

fn introduction() -> InitializeResult {
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        save: Some(lsp_types::TextDocumentSyncSaveOptions::Supported(true)),
        ..Default::default()
    };
    let completion = CompletionOptions { trigger_characters: Some(vec!["\"".to_owned()]), ..Default::default() };
    let capabilities = ServerCapabilities {
        text_document_sync: Some(sync.into()),
        hover_provider: Some(HoverProviderCapability::Simple(true)),
        definition_provider: Some(OneOf::Left(true)),
        completion_provider: Some(completion),
        document_formatting_provider: Some(OneOf::Left(true)),
        ..Default::default()
    };
    let server_info = Some(ServerInfo { name: "gk".to_owned(), version: Some(env!("CARGO_PKG_VERSION").to_owned()) });
    InitializeResult { capabilities, server_info }
}
