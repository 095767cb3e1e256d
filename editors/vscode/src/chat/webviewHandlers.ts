/** Handles the messages from the chat webview. */

import * as vscode from "vscode";
import type { FileLocation } from "../../shared/derivedTypes";
import { PANEL_COMMANDS, type WebviewMessage } from "../../shared/messages";
import { createFileAttachment, getActiveFileEditor } from "../editor/attachments";
import { getFileType, resolveFileUri } from "../editor/buffers";
import { showError } from "../notifications";
import { getWorkspaceFolderUri } from "../server/serverManager";
import type { Services } from "../services";
import { isSettingEnabled } from "../settings";

let latestCompletionText = "";

/** Subscribes to the webview's messages, and keeps the panel's `currentFile` in sync with the active editor. */
export function registerWebviewHandlers(services: Services): vscode.Disposable {
  const { panel } = services;
  let lastSentJson = "";
  const updateCurrentFile = () => {
    const editor = isSettingEnabled("attachCurrentFile") ? getActiveFileEditor() : undefined;
    const currentFile = editor ? createFileAttachment(editor.document.uri, editor.selection) : null;
    const json = JSON.stringify(currentFile);
    if (json === lastSentJson) return;
    lastSentJson = json;
    panel.updateState({ currentFile });
  };
  updateCurrentFile();
  return vscode.Disposable.from(
    panel.onMessage((message) => handleWebviewMessage(services, message).catch(showError)),
    vscode.window.onDidChangeActiveTextEditor(updateCurrentFile),
    vscode.window.onDidChangeTextEditorSelection(updateCurrentFile),
    vscode.workspace.onDidChangeConfiguration(updateCurrentFile),
  );
}

async function handleWebviewMessage(
  { server, panel, conversation, dialogs }: Services,
  message: WebviewMessage,
): Promise<void> {
  switch (message.type) {
    case "ready":
      return conversation.reloadHistory();
    case "focused":
      return;
    case "submitPrompt": {
      const { prompt, attachments = [], currentFile } = message;
      const context = attachments.map((attachment) => attachment.context);
      const location = currentFile?.context as FileLocation | undefined;
      // The request's `uri` selects the workspace folder, so a file from another one must be sent as context instead.
      const workspaceFolder = location && getWorkspaceFolderUri(vscode.Uri.parse(location.uri));
      const isInOtherWorkspaceFolder =
        workspaceFolder && workspaceFolder.toString() !== server.workspaceFolder?.toString();
      if (location?.range && isInOtherWorkspaceFolder) context.push(location);
      const labels = [...(currentFile && location?.range ? [currentFile] : []), ...attachments].map(
        ({ label }) => label,
      );
      return conversation.submitRequest({ prompt, context, ...(!isInOtherWorkspaceFolder && location) }, labels);
    }
    case "replyToDialog":
      dialogs.resolveDialog(message.key, message.reply);
      return;
    case "requestCompletions": {
      const { text } = message;
      latestCompletionText = text;
      const completions = await server.sendRequest("complete", { text });
      // Responses can arrive out of order, so discard all but the latest request's.
      if (text === latestCompletionText) panel.postMessage({ type: "showCompletions", text, completions });
      return;
    }
    case "copyText":
      return vscode.env.clipboard.writeText(message.text);
    case "openFile":
      return openPath(conversation.status?.root, message.path, message.line);
    case "executeCommand":
      if (!PANEL_COMMANDS.includes(message.name)) return;
      await vscode.commands.executeCommand(`agentLs.${message.name}`, message.uri && vscode.Uri.parse(message.uri));
      // Closing a quick pick focuses the editor, which would receive the rest of the message that the user is typing.
      if (message.name.startsWith("choose") || message.name === "connect") await panel.focus();
  }
}

/** Opens the file `name` at the 1-based `line`, or reveals it if it is a directory. Throws if it does not exist. */
async function openPath(root: string | undefined, name: string, line: number | undefined): Promise<void> {
  if (!root) return;
  const uri = resolveFileUri(root, name);
  const type = await getFileType(uri);
  if (type === undefined) throw new Error(`Cannot open ${name}: the file does not exist in this project.`);
  const selection = line ? new vscode.Range(line - 1, 0, line - 1, 0) : undefined;
  await vscode.commands.executeCommand(type & vscode.FileType.Directory ? "revealInExplorer" : "vscode.open", uri, {
    selection,
  });
}
