/** The server process: starts it, restarts it after a crash, and relays its requests and notifications. */

import * as vscode from "vscode";
import {
  DidChangeWatchedFilesNotification,
  ExecuteCommandRequest,
  FileChangeType,
  ShowMessageRequest,
} from "vscode-languageclient/node";
import type { DialogReply, ServerState } from "../../shared/messages";
import type {
  AgentEvent,
  Approval,
  AskParams,
  Commands,
  Diagnostic,
  Hunk,
  Question,
  Requests,
  Status,
} from "../../shared/protocol";
import { getErrorMessage } from "../notifications";
import { affectsServer, getServerSetting } from "../settings";
import { AgentLanguageClient } from "./client";
import { ServerInstaller } from "./installer";

const PROTOCOL_VERSION = 1;
const MAX_CRASH_COUNT = 3;
const CRASH_WINDOW_MS = 180_000;

class ProtocolVersionError extends Error {}

/** Handlers for the server requests and code actions that involve the user interface. */
export interface InteractionHandlers {
  requestApproval(approval: Approval, token: vscode.CancellationToken): Promise<DialogReply>;
  askQuestion(question: Question, token: vscode.CancellationToken): Promise<DialogReply>;
  showMessageRequest(text: string, titles: string[], token: vscode.CancellationToken): Promise<string | null>;
  submitRequest(params: AskParams): Promise<void>;
}

export function getLocalWorkspaceFolders(): vscode.WorkspaceFolder[] {
  return (vscode.workspace.workspaceFolders ?? []).filter((folder) => folder.uri.scheme === "file");
}

/** Returns the workspace folder whose agent handles requests about `uri`. An untitled buffer belongs to the first. */
export function getWorkspaceFolderUri(uri: vscode.Uri): vscode.Uri | undefined {
  return (uri.scheme === "untitled" ? getLocalWorkspaceFolders()[0] : vscode.workspace.getWorkspaceFolder(uri))?.uri;
}

/** Owns the language client, and publishes the server's state, events, status and hunks. */
export class ServerManager {
  private readonly emitters = {
    state: new vscode.EventEmitter<ServerState>(),
    event: new vscode.EventEmitter<AgentEvent>(),
    status: new vscode.EventEmitter<Status>(),
    hunks: new vscode.EventEmitter<Hunk[]>(),
  };
  readonly onState = this.emitters.state.event;
  readonly onEvent = this.emitters.event.event;
  readonly onStatus = this.emitters.status.event;
  readonly onHunks = this.emitters.hunks.event;

  state: ServerState = { kind: "starting" };
  /** The default `uri` of requests, which selects the project on the server. */
  workspaceFolder: vscode.Uri | undefined;
  /** Resolves when the latest start has succeeded or failed. */
  startPromise = Promise.resolve();
  private client: AgentLanguageClient | undefined;
  private handlers: InteractionHandlers | undefined;
  private readonly installer: ServerInstaller;
  private crashTimes: number[] = [];

  constructor(
    context: vscode.ExtensionContext,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.installer = new ServerInstaller(context, log);
    context.subscriptions.push(
      vscode.workspace.onDidGrantWorkspaceTrust(() => this.restart()),
      vscode.workspace.onDidChangeConfiguration((change) => affectsServer(change) && this.restart()),
      vscode.workspace.onDidChangeWorkspaceFolders(() => this.hasValidWorkspaceFolder() || this.restart()),
    );
  }

  /** Sets the interaction handlers and starts the server. */
  initialize(handlers: InteractionHandlers): Promise<void> {
    this.handlers = handlers;
    return this.restart();
  }

  restart(): Promise<void> {
    return this.enqueueTransition(() => this.start());
  }

  /** Stops the server, installs the bundled one, and starts again. A failure is reported through `state`. */
  install(): Promise<void> {
    return this.enqueueTransition(async () => {
      this.setState({ kind: "installing" });
      try {
        await this.installer.install();
      } catch (error) {
        this.setState({ kind: "failed", message: getErrorMessage(error), installable: true });
        return;
      }
      await this.start();
    });
  }

  async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.close();
  }

  /** Sends the request `agentLs/<method>` and returns its result. Rejects if the server is not running. */
  async sendRequest<M extends keyof Requests>(
    method: M,
    params: Requests[M]["params"],
  ): Promise<Requests[M]["result"]> {
    return this.requireClient().sendRequest(`agentLs/${method}`, { uri: this.workspaceFolder?.toString(), ...params });
  }

  /** Executes `agent-ls.<command>` without waiting for its result, which arrives as events or as a message. */
  async executeCommand<C extends keyof Commands>(command: C, argument?: Commands[C]): Promise<void> {
    const args = argument ? [{ uri: this.workspaceFolder?.toString(), ...argument }] : [];
    await this.requireClient().sendRequest(ExecuteCommandRequest.type, {
      command: `agent-ls.${command}`,
      arguments: args,
    });
  }

  notifyFileChanged(uri: vscode.Uri): void {
    const changes = [{ uri: uri.toString(), type: FileChangeType.Changed } as const];
    void this.client?.sendNotification(DidChangeWatchedFilesNotification.type, { changes });
  }

  /** Converts VS Code diagnostics to LSP diagnostics. */
  convertDiagnostics(diagnostics: vscode.Diagnostic[]): Diagnostic[] {
    // LSP also allows markup as a message, but a VS Code diagnostic's message is always a string.
    return this.requireClient().code2ProtocolConverter.asDiagnosticsSync(diagnostics) as Diagnostic[];
  }

  private requireClient(): AgentLanguageClient {
    if (!this.client) throw new Error("The agent-ls server is not running. Open the Agent chat to see the cause.");
    return this.client;
  }

  private hasValidWorkspaceFolder(): boolean {
    return getLocalWorkspaceFolders().some((folder) => folder.uri.toString() === this.workspaceFolder?.toString());
  }

  /** Runs `transition` after the earlier starts and installations have finished and the server has stopped. */
  private enqueueTransition(transition: () => Promise<void>): Promise<void> {
    this.startPromise = this.startPromise.then(() => this.stop()).then(transition);
    return this.startPromise;
  }

  private async start(): Promise<void> {
    if (!this.hasValidWorkspaceFolder()) this.workspaceFolder = getLocalWorkspaceFolders()[0]?.uri;
    if (!vscode.workspace.isTrusted) this.setState({ kind: "untrusted" });
    else if (!this.workspaceFolder) this.setState({ kind: "noFolder" });
    else {
      this.setState({ kind: "starting" });
      try {
        this.setState(await this.startFirstAvailable(await this.installer.findServers()));
      } catch (error) {
        this.setState({ kind: "failed", message: getErrorMessage(error), installable: false });
      }
    }
  }

  /**
   * Tries `executables` in order until one starts. Returns `ready`, the last failure, or `missing` if the list is
   * empty.
   */
  private async startFirstAvailable(executables: string[]): Promise<ServerState> {
    let state: ServerState = { kind: "missing" };
    for (const executable of executables) {
      try {
        await this.launchClient(executable);
        return { kind: "ready" };
      } catch (error) {
        await this.stop();
        const cause =
          error instanceof ProtocolVersionError
            ? "uses a different protocol version than this extension"
            : "did not start";
        this.log.error(`${executable}: ${getErrorMessage(error)}`);
        state = { kind: "failed", message: `${executable} ${cause}.`, installable: !getServerSetting("serverPath") };
      }
    }
    return state;
  }

  /**
   * Starts a client for `executable`. Throws `ProtocolVersionError` unless the server supports `PROTOCOL_VERSION`.
   */
  private async launchClient(executable: string): Promise<void> {
    const handlers = this.handlers;
    if (!handlers) return;
    const client = new AgentLanguageClient(executable, this.log, {
      onClosed: (closedClient) => this.handleCrash(closedClient),
      onAskCommand: (params) => handlers.submitRequest(params),
    });
    this.client = client;
    client.onNotification("agentLs/event", (event: AgentEvent) => this.emitters.event.fire(event));
    client.onNotification("agentLs/status", (status: Status) => this.emitters.status.fire(status));
    client.onNotification("agentLs/hunks", ({ hunks }: { hunks: Hunk[] }) => this.emitters.hunks.fire(hunks));
    client.onRequest<DialogReply, never>("agentLs/approve", (approval: Approval, token: vscode.CancellationToken) =>
      handlers.requestApproval(approval, token),
    );
    client.onRequest<DialogReply, never>("agentLs/question", (question: Question, token: vscode.CancellationToken) =>
      handlers.askQuestion(question, token),
    );
    await client.start();
    // Replace the handler that `start` registered: its notification can disappear while the server still waits.
    client.onRequest(ShowMessageRequest.type, async ({ message, actions = [] }, token) => {
      const title = await handlers.showMessageRequest(
        message,
        actions.map((action) => action.title),
        token,
      );
      return actions.find((action) => action.title === title) ?? null;
    });
    const experimental = client.initializeResult?.capabilities.experimental as
      { agentLs?: { version: number } } | undefined;
    const version = experimental?.agentLs?.version;
    if (version !== PROTOCOL_VERSION)
      throw new ProtocolVersionError(`Expected protocol version ${PROTOCOL_VERSION}, got ${String(version)}.`);
  }

  /**
   * Restarts the server after `client` closes unexpectedly, unless `MAX_CRASH_COUNT` is reached in `CRASH_WINDOW_MS`.
   */
  private handleCrash(client: AgentLanguageClient): void {
    if (client !== this.client || this.state.kind !== "ready") return;
    this.crashTimes = [...this.crashTimes.filter((time) => time > Date.now() - CRASH_WINDOW_MS), Date.now()];
    if (this.crashTimes.length < MAX_CRASH_COUNT) {
      this.setState({ kind: "starting" });
      this.emitters.event.fire({
        type: "notice",
        session: "",
        level: "warning",
        text: "The server stopped unexpectedly and was restarted.",
      });
      void this.restart();
    } else {
      this.crashTimes = [];
      this.setState({
        kind: "failed",
        message: "The server crashed repeatedly. See its log for the cause.",
        installable: false,
      });
      void this.stop();
    }
  }

  private setState(state: ServerState): void {
    this.state = state;
    void vscode.commands.executeCommand("setContext", "agentLs.ready", state.kind === "ready");
    this.emitters.state.fire(state);
  }
}
