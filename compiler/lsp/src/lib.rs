//! The language server that `gk lsp` runs. Its interface is the protocol; this crate's Rust interface may change.

mod completion;
mod diagnostics;
mod formatting;
mod lines;
mod navigation;
mod server;
mod shipped;
mod workspace;

use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use lsp_server::Message;

use crate::server::Server;

/// Talks to an editor until it leaves. `library` has the names and texts of the specs that `use` falls back on.
///
/// It fails if the connection does, or if the editor leaves without asking the server to shut down.
pub fn serve(input: impl Read + Send + 'static, output: impl Write, library: &[(&str, &str)]) -> io::Result<()> {
    let (messages, mut server) = (read_ahead(input), Server::new(output, library));
    while !server.has_exited() {
        // Specs are checked only when no message waits, so that a burst of edits is checked once.
        let message = match messages.try_recv() {
            Ok(message) => message,
            Err(_) => {
                server.publish()?;
                let Ok(message) = messages.recv() else { break };
                message
            }
        };
        match message {
            Ok(message) => server.handle(message)?,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => server.log(&error)?,
            Err(error) => return Err(error),
        }
    }
    if server.is_shut_down() { Ok(()) } else { Err(io::Error::other("the editor left without a `shutdown` request")) }
}

/// Reads messages on another thread. It goes on after a malformed one, and stops at any other error.
fn read_ahead(input: impl Read + Send + 'static) -> Receiver<io::Result<Message>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut input = BufReader::new(input);
        while let Some(message) = Message::read(&mut input).transpose() {
            let is_broken = message.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::InvalidData);
            if sender.send(message).is_err() || is_broken {
                break;
            }
        }
    });
    receiver
}
