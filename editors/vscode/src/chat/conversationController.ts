/** Keeps the panel's status and transcript in sync with the agent of the selected workspace folder. */

import { isDeepStrictEqual } from "node:util";
import * as vscode from "vscode";
import type { SettingName } from "../../shared/derivedTypes";
import type { PanelEvent } from "../../shared/messages";
import type { AgentEvent, AskParams, Status } from "../../shared/protocol";
import { getErrorMessage } from "../notifications";
import { getLocalWorkspaceFolders, getWorkspaceFolderUri, type ServerManager } from "../server/serverManager";
import type { ChatPanel } from "./chatPanel";

const PERSISTED_SETTINGS = ["posture", "thinking", "model"] as const;

/**
 * A workspace folder's session and settings, persisted in `workspaceState` under these field names. They are restored
 * after a server restart; otherwise a crash could replace the `plan` posture with one that allows edits.
 */
interface SavedAgentState {
  session: string;
  /** The settings that the user changed, each with its configured value at that time. */
  choices: Partial<Record<SettingName, { chosen: string; configured: string | null }>>;
}

/** Returns whether `agentLs/history` omits this type of event, even during a turn. */
function isTransientEvent({ type }: PanelEvent): boolean {
  return type === "notice" || type === "draft";
}

/** Submits requests to the server, and forwards its events and status to the panel. */
export class ConversationController {
  private readonly statusEmitter = new vscode.EventEmitter<Status | null>();
  readonly onStatus = this.statusEmitter.event;
  status: Status | null = null;
  isTurnRunning = false;
  /** While the panel waits for the history: the events that the history will not contain. Otherwise undefined. */
  private pendingEvents: PanelEvent[] | undefined = [];
  private reloadCount = 0;
  private loadPromise: Promise<void> | undefined;
  /** The first status that the current server process reported for each project root. */
  private readonly initialStatusByRoot = new Map<string, Status>();

  constructor(
    private readonly server: ServerManager,
    private readonly panel: ChatPanel,
    private readonly workspaceState: vscode.Memento,
  ) {
    server.onEvent((event) => this.handleEvent(event));
    server.onStatus((status) => status.root === this.status?.root && this.setStatus(status));
    server.onState(() => {
      this.initialStatusByRoot.clear();
      this.resetState();
    });
    const savedFolderUri = workspaceState.get<string>("folder");
    if (savedFolderUri) server.workspaceFolder = vscode.Uri.parse(savedFolderUri);
  }

  /** Sends `agent-ls.ask`. Unless a turn is running, the prompt is added to the transcript immediately. */
  async submitRequest(params: AskParams, attachmentLabels: string[] = []): Promise<void> {
    await this.ensureSessionLoaded();
    const prompt = params.prompt || params.action;
    if (prompt && !this.status?.busy) this.forwardEvent({ type: "prompt_submitted", prompt, attachmentLabels });
    await this.server.executeCommand("ask", params);
  }

  /** Switches to the workspace folder that contains `uri`. Throws if a turn is running in another one. */
  selectWorkspaceFolder(uri: vscode.Uri): void {
    const workspaceFolder = getWorkspaceFolderUri(uri);
    if (!workspaceFolder || workspaceFolder.toString() === this.server.workspaceFolder?.toString()) return;
    if (this.status?.busy)
      throw new Error("A turn is running in another workspace folder. Stop it, or wait until it ends.");
    this.server.workspaceFolder = workspaceFolder;
    void this.workspaceState.update("folder", workspaceFolder.toString());
    this.resetState();
  }

  async resumeSession(session: string): Promise<void> {
    await this.ensureSessionLoaded();
    this.setStatus(await this.server.sendRequest("resume", { session }));
  }

  /** Replaces the panel's transcript with the server's history. A later call supersedes one that is in progress. */
  async reloadHistory(): Promise<void> {
    const reloadId = ++this.reloadCount;
    this.pendingEvents ??= [];
    if (this.server.state.kind !== "ready" || !this.panel.isReady) return;
    try {
      await this.ensureSessionLoaded();
      if (reloadId !== this.reloadCount) return;
      const { events } = await this.server.sendRequest("history", {});
      if (reloadId !== this.reloadCount) return;
      this.panel.postMessage({ type: "replaceHistory", events: [...events, ...this.pendingEvents] });
      this.pendingEvents = undefined;
    } catch (error) {
      if (reloadId !== this.reloadCount) return;
      this.panel.updateState({ server: { kind: "failed", message: getErrorMessage(error), installable: false } });
    }
  }

  /** Discards the current status and reloads, after a change of the server state or the workspace folder. */
  private resetState(): void {
    const workspaceFolder =
      this.server.workspaceFolder && vscode.workspace.getWorkspaceFolder(this.server.workspaceFolder);
    this.panel.updateState({
      server: this.server.state,
      workspaceFolderName: workspaceFolder && getLocalWorkspaceFolders().length > 1 ? workspaceFolder.name : null,
    });
    this.isTurnRunning = false;
    this.loadPromise = undefined;
    this.setStatus(null);
    void this.reloadHistory();
    // Load eagerly only if there is saved state. `reloadHistory` reports a failure once the panel is opened.
    if (this.server.state.kind === "ready" && this.workspaceState.get(this.getStorageKey()))
      this.ensureSessionLoaded().catch(() => undefined);
  }

  /** Loads the session on the first call after `resetState`. Later calls return the same promise. */
  ensureSessionLoaded(): Promise<void> {
    return (this.loadPromise ??= this.loadSession());
  }

  /** Resumes the saved session, and restores the saved settings if this server process has not received them yet. */
  private async loadSession(): Promise<void> {
    const { session, choices } = this.workspaceState.get<SavedAgentState>(this.getStorageKey()) ?? {};
    // Resuming fails if the saved session was deleted or never used. The server's new session is used instead.
    const resumed = session && (await this.server.sendRequest("resume", { session }).catch(() => undefined));
    const status = resumed || (await this.server.sendRequest("status", {}));
    this.setStatus(this.initialStatusByRoot.has(status.root) ? status : await this.restoreSettings(status, choices));
  }

  /** Reapplies the user's saved `choices` on top of `initialStatus`, and returns the resulting status. */
  private async restoreSettings(initialStatus: Status, choices: SavedAgentState["choices"] = {}): Promise<Status> {
    this.initialStatusByRoot.set(initialStatus.root, initialStatus);
    let status = initialStatus;
    for (const setting of PERSISTED_SETTINGS) {
      const choice = choices[setting];
      // A configuration change made after the choice takes precedence. The `full` posture is never restored.
      if (choice?.configured !== initialStatus[setting] || choice.chosen === "full") continue;
      status = await this.server.sendRequest("choose", { [setting]: choice.chosen }).catch(() => status);
    }
    return status;
  }

  private getStorageKey(): string {
    return `agent ${String(this.server.workspaceFolder)}`;
  }

  /** Persists the session id, and each setting in `status` that differs from its configured value. */
  private saveState(status: Status): void {
    const savedState: SavedAgentState = { session: status.session, choices: {} };
    for (const setting of PERSISTED_SETTINGS) {
      const chosen = status[setting];
      const configured = this.initialStatusByRoot.get(status.root)?.[setting] ?? null;
      if (chosen && chosen !== configured) savedState.choices[setting] = { chosen, configured };
    }
    const key = this.getStorageKey();
    if (!isDeepStrictEqual(savedState, this.workspaceState.get(key))) void this.workspaceState.update(key, savedState);
  }

  private setStatus(status: Status | null): void {
    if (status) this.saveState(status);
    this.status = status;
    void vscode.commands.executeCommand("setContext", "agentLs.busy", status?.busy);
    this.panel.updateState({ status });
    this.statusEmitter.fire(status);
  }

  private handleEvent(event: AgentEvent): void {
    if (event.root && this.status && event.root !== this.status.root) return;
    if (event.type === "history_changed") {
      this.pendingEvents = this.pendingEvents?.filter(isTransientEvent);
      void this.reloadHistory();
      return;
    }
    if (event.type === "turn_started" && !event.parent) {
      this.isTurnRunning = true;
      this.pendingEvents = this.pendingEvents?.filter(isTransientEvent);
    }
    this.forwardEvent(event);
    if (event.type === "turn_ended" && !event.parent) this.isTurnRunning = false;
  }

  /** Sends `event` to the panel. While the history is loading, buffers it unless the history will contain it. */
  private forwardEvent(event: PanelEvent): void {
    if (!this.pendingEvents) this.panel.enqueueEvent(event);
    else if (!this.isTurnRunning || isTransientEvent(event)) this.pendingEvents.push(event);
  }
}
