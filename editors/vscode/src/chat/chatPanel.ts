/** The chat webview in the side bar, and the delivery of messages to it. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import {
  type HostMessage,
  INITIAL_PANEL_STATE,
  type PanelEvent,
  type PanelState,
  type WebviewMessage,
} from "../../shared/messages";

export const VIEW_ID = "agentLs.chat";
/** A model can send hundreds of deltas per second, so events are posted to the webview about once per frame. */
const BATCH_INTERVAL_MS = 20;

/** Hosts the chat webview, and holds its state so that it can be sent again when the webview reloads. */
export class ChatPanel implements vscode.WebviewViewProvider {
  private readonly messageEmitter = new vscode.EventEmitter<WebviewMessage>();
  readonly onMessage = this.messageEmitter.event;
  private readonly state = { ...INITIAL_PANEL_STATE };
  private view: vscode.WebviewView | undefined;
  /** Whether the webview has loaded. */
  isReady = false;
  /** Messages for the input box that were posted before the webview loaded. */
  private pendingMessages: HostMessage[] = [];
  private eventBatch: PanelEvent[] = [];
  /** Resolves when the most recent message has been delivered to the window. */
  private lastDelivery: Thenable<boolean> | undefined;

  constructor(private readonly distUri: vscode.Uri) {}

  get isVisible(): boolean {
    return this.view?.visible ?? false;
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    this.view = view;
    view.webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [this.distUri] };
    view.webview.html = this.renderHtml(view.webview);
    view.webview.onDidReceiveMessage((message: WebviewMessage) => {
      if (message.type === "ready") {
        this.isReady = true;
        this.updateState(this.state);
        for (const pendingMessage of this.pendingMessages.splice(0)) this.postMessage(pendingMessage);
      }
      this.messageEmitter.fire(message);
    });
    view.onDidDispose(() => {
      this.view = undefined;
      this.isReady = false;
    });
  }

  /** Shows the panel and focuses its input box. */
  async focus(): Promise<void> {
    await vscode.commands.executeCommand(`${VIEW_ID}.focus`);
    this.postMessage({ type: "focusInput" });
  }

  /** Shows the panel without changing the keyboard focus. */
  async reveal(): Promise<void> {
    if (this.view) this.view.show(true);
    else await vscode.commands.executeCommand(`${VIEW_ID}.focus`, { preserveFocus: true });
  }

  /** Merges `changes` into the panel state, and updates the webview and its badge and title. */
  updateState(changes: Partial<PanelState>): void {
    const { dialogs, status } = Object.assign(this.state, changes);
    if (this.view) {
      this.view.badge = { value: dialogs.length, tooltip: dialogs.length ? "The agent needs an answer" : "" };
      this.view.title = status?.title || undefined;
    }
    this.postMessage({ type: "updateState", state: changes });
  }

  /** Adds `event` to the next batch. */
  enqueueEvent(event: PanelEvent): void {
    // Waiting for the previous delivery gives a slow window or connection fewer, larger batches, and no backlog.
    if (this.eventBatch.push(event) === 1)
      void Promise.allSettled([this.lastDelivery, sleep(BATCH_INTERVAL_MS)]).then(() => this.flushEvents());
  }

  /**
   * Posts any batched events, then `message`. Before the webview has loaded, only messages for the input box are kept.
   */
  postMessage(message: HostMessage): void {
    this.flushEvents();
    if (this.isReady) this.lastDelivery = this.view?.webview.postMessage(message);
    else if (message.type === "addAttachment" || message.type === "focusInput") this.pendingMessages.push(message);
  }

  private flushEvents(): void {
    if (this.eventBatch.length) this.postMessage({ type: "appendEvents", events: this.eventBatch.splice(0) });
  }

  private renderHtml(webview: vscode.Webview): string {
    const nonce = randomUUID();
    const getAssetUrl = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(this.distUri, name)).toString();
    const cspSource = webview.cspSource;
    const policy = `default-src 'none'; script-src 'nonce-${nonce}'; style-src ${cspSource}; font-src ${cspSource}; img-src data:; base-uri 'none'; form-action 'none'`;
    return `<!DOCTYPE html>
      <html lang="en">
        <head>
          <meta charset="utf-8">
          <meta http-equiv="Content-Security-Policy" content="${policy}">
          <link rel="stylesheet" href="${getAssetUrl("panel.css")}">
        </head>
        <body><script nonce="${nonce}" src="${getAssetUrl("panel.js")}"></script></body>
      </html>`;
  }
}
