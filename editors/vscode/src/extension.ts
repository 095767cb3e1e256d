/** The extension's entry point: creates the services and connects them. */

import * as vscode from "vscode";
import { ChatPanel, VIEW_ID } from "./chat/chatPanel";
import { ConversationController } from "./chat/conversationController";
import { DialogManager } from "./chat/dialogManager";
import { registerWebviewHandlers } from "./chat/webviewHandlers";
import { registerCommands, submitFromEditor } from "./commands";
import { watchDiagnostics } from "./editor/diagnostics";
import { watchTyping } from "./editor/saving";
import { showError } from "./notifications";
import { registerCheckpointProvider } from "./review/checkpointDiffs";
import { registerHunkDecorations } from "./review/hunkDecorations";
import { registerProposalProvider } from "./review/proposalDiffs";
import { ReviewManager } from "./review/reviewManager";
import { ServerManager } from "./server/serverManager";
import { createStatusBarItem } from "./statusBar";

let activeServer: ServerManager | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("agent-ls", { log: true });
  const server = new ServerManager(context, log);
  activeServer = server;
  const panel = new ChatPanel(vscode.Uri.joinPath(context.extensionUri, "dist"));
  const conversation = new ConversationController(server, panel, context.workspaceState);
  const dialogs = new DialogManager(panel, conversation);
  const review = new ReviewManager(server);
  const services = { server, panel, conversation, dialogs, review };

  context.subscriptions.push(
    log,
    vscode.window.registerWebviewViewProvider(VIEW_ID, panel, { webviewOptions: { retainContextWhenHidden: true } }),
    ...registerCommands(services, log),
    registerWebviewHandlers(services),
    createStatusBarItem(services),
    registerHunkDecorations(services),
    registerCheckpointProvider(server),
    registerProposalProvider(),
    watchDiagnostics(),
    watchTyping(),
    review.watchDisk(),
    server.onState(() => dialogs.dismissAll()),
    review.onChange(() => panel.updateState({ changedFiles: review.changedFiles })),
  );
  void server.initialize({
    requestApproval: (approval, token) => dialogs.requestApproval(approval, token),
    askQuestion: (question, token) => dialogs.askQuestion(question, token),
    showMessageRequest: (text, titles, token) => dialogs.showMessageRequest(text, titles, token),
    submitRequest: (params) => submitFromEditor(services, params).catch(showError),
  });
}

export async function deactivate(): Promise<void> {
  await activeServer?.stop();
}
