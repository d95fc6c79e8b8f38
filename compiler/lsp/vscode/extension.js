// Starts `gk lsp` for the specs that VS Code opens.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("gk").get("path"), args: ["lsp"] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "gk" }));
  client = new LanguageClient("gk", server, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
