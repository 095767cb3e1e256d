/** The language client, which opts into the server's `agentLs/` protocol extensions. */

import { homedir } from "node:os";
import * as vscode from "vscode";
import * as lsp from "vscode-languageclient/node";
import type { AskParams } from "../../shared/protocol";
import { BufferTracker, EDITABLE_SELECTOR } from "../editor/buffers";
import { collectDiagnostics } from "../editor/diagnostics";
import { applyEditAndSave, saveWithoutFormatting } from "../editor/saving";
import { escapeLinks, showError, showStatusMessage } from "../notifications";
import { getServerSetting } from "../settings";

interface ClientCallbacks {
  onClosed: (client: AgentLanguageClient) => void;
  /** Called when the user selects a code action whose command is `agent-ls.ask`. */
  onAskCommand: (params: AskParams) => Promise<void>;
}

const AGENT_LS_FEATURE: lsp.StaticFeature = {
  fillClientCapabilities(capabilities) {
    const agentLs = { events: true, approvals: true, save: true, diagnostics: true, questions: true, review: true };
    capabilities.experimental = { agentLs };
    // The panel and the status bar show progress. The client would add a notification for each turn.
    capabilities.window = { ...capabilities.window, workDoneProgress: false };
  },
  getState: () => ({ kind: "static" }),
  initialize: () => undefined,
  clear: () => undefined,
};

/** The connection to one server process. */
export class AgentLanguageClient extends lsp.LanguageClient {
  private readonly buffers: BufferTracker;

  constructor(command: string, log: vscode.LogOutputChannel, callbacks: ClientCallbacks) {
    const buffers = new BufferTracker();
    super(
      "agentLs",
      "agent-ls",
      { command, args: ["--stdio"], options: { cwd: homedir() } },
      {
        documentSelector: EDITABLE_SELECTOR,
        outputChannel: log,
        revealOutputChannelOn: lsp.RevealOutputChannelOn.Never,
        initializationOptions: {
          model: getServerSetting("model"),
          base_url: getServerSetting("baseUrl"),
          posture: getServerSetting("posture"),
        },
        initializationFailedHandler: () => false,
        errorHandler: {
          error: () => ({ action: lsp.ErrorAction.Continue, handled: true }),
          closed: () => {
            callbacks.onClosed(this);
            return { action: lsp.CloseAction.DoNotRestart, handled: true };
          },
        },
        middleware: {
          ...buffers.middleware,
          executeCommand: (name, args, next): unknown =>
            name === "agent-ls.ask" ? callbacks.onAskCommand(args[0] as AskParams) : next(name, args),
          workspace: {
            handleApplyEdit: (params, next) => {
              const uris = (params.edit.documentChanges ?? []).flatMap((change) =>
                "textDocument" in change ? vscode.Uri.parse(change.textDocument.uri) : [],
              );
              return applyEditAndSave(uris, () => next(params, new vscode.CancellationTokenSource().token));
            },
          },
        },
      },
    );
    this.buffers = buffers;
    this.registerFeature(AGENT_LS_FEATURE);
  }

  override async start(): Promise<void> {
    await super.start();
    this.buffers.attachClient(this);
    this.onRequest("agentLs/save", ({ uri }: { uri: string }) =>
      saveWithoutFormatting(vscode.Uri.parse(uri)).then(() => null),
    );
    this.onRequest("agentLs/diagnostics", async ({ uris, wait_ms }: { uris: string[]; wait_ms: number }) => {
      const results = await Promise.all(uris.map((uri) => collectDiagnostics(vscode.Uri.parse(uri), wait_ms)));
      return results.flatMap((diagnostics, index) =>
        diagnostics
          ? { uri: uris[index], diagnostics: this.code2ProtocolConverter.asDiagnosticsSync(diagnostics) }
          : [],
      );
    });
    this.onNotification(lsp.ShowMessageNotification.type, ({ type, message }) => {
      if (type === lsp.MessageType.Error) showError(message);
      else if (type === lsp.MessageType.Warning) void vscode.window.showWarningMessage(escapeLinks(message));
      else showStatusMessage(message);
    });
  }

  /** Stops the server process in any state, ignoring shutdown errors. */
  async close(): Promise<void> {
    this.buffers.dispose();
    await this.dispose().catch(() => undefined);
  }

  /** Logs the error without a notification, because the panel shows failures together with recovery actions. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}
