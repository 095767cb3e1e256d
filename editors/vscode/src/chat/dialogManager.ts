/** The approvals and questions that wait for the user's reply. */

import * as vscode from "vscode";
import type { Dialog, DialogReply } from "../../shared/messages";
import type { Approval, Question } from "../../shared/protocol";
import { escapeLinks } from "../notifications";
import { closeProposal, showProposal } from "../review/proposalDiffs";
import { isSettingEnabled } from "../settings";
import type { ChatPanel } from "./chatPanel";
import type { ConversationController } from "./conversationController";
import { pickOption, promptForSecret } from "./pickers";

const MAX_OPTION_BUTTONS = 5;

/** Queues dialogs for the panel, which shows the oldest one, and resolves each with the user's reply. */
export class DialogManager {
  private readonly changeEmitter = new vscode.EventEmitter<void>();
  readonly onChange = this.changeEmitter.event;
  private readonly pendingDialogs = new Map<number, { dialog: Dialog; resolve: (reply: DialogReply) => void }>();
  private lastKey = 0;

  constructor(
    private readonly panel: ChatPanel,
    private readonly conversation: ConversationController,
  ) {}

  get pendingCount(): number {
    return this.pendingDialogs.size;
  }

  requestApproval(approval: Approval, token: vscode.CancellationToken): Promise<DialogReply> {
    const summary = `The agent requests approval to use ${approval.tool}: ${approval.subject}`;
    return this.waitForReply({ key: ++this.lastKey, approval }, summary, token);
  }

  /** Shows `question` in the panel, a quick pick or a password box, depending on its kind, and returns the reply. */
  async askQuestion(question: Question, token: vscode.CancellationToken): Promise<DialogReply> {
    const { kind, text, options } = question;
    // A question during a turn can arrive while the user is typing, and a quick pick would steal the keyboard focus.
    const isShownInPanel =
      kind === "question" ||
      (kind === "pick" && this.conversation.isTurnRunning && options.length <= MAX_OPTION_BUTTONS);
    if (isShownInPanel) return this.waitForReply({ key: ++this.lastKey, question }, `The agent asks: ${text}`, token);
    const answer = await (kind === "pick" ? pickOption(text, options, token) : promptForSecret(text, token));
    return { answer: answer ?? null };
  }

  /** Shows a `window/showMessageRequest` in the panel. Returns the chosen title, or null if it is dismissed. */
  async showMessageRequest(text: string, titles: string[], token: vscode.CancellationToken): Promise<string | null> {
    const options = titles.map((value) => ({ value, detail: "", group: "", current: false }));
    const question: Question = { id: "", session: "", kind: "pick", text, options };
    const reply = await this.waitForReply({ key: ++this.lastKey, question }, text, token);
    return "answer" in reply ? reply.answer : null;
  }

  /** Opens the diff editor for the approval that the panel shows, if it has a diff. */
  async showProposal(): Promise<void> {
    const [first] = this.pendingDialogs.values();
    const dialog = first?.dialog;
    const root = this.conversation.status?.root;
    if (root && dialog && "approval" in dialog && dialog.approval.diff)
      await showProposal(root, dialog.key, dialog.approval.diff);
  }

  /** Resolves the dialog that has `key` with `reply`, and removes it from the panel. */
  resolveDialog(key: number, reply: DialogReply): void {
    if (key === this.pendingDialogs.keys().next().value) closeProposal();
    this.pendingDialogs.get(key)?.resolve(reply);
    this.pendingDialogs.delete(key);
    this.publishDialogs();
  }

  dismissAll(): void {
    for (const { dialog } of this.pendingDialogs.values()) this.dismissDialog(dialog);
  }

  /** Denies an approval, or answers a question with null. */
  private dismissDialog(dialog: Dialog): void {
    this.resolveDialog(dialog.key, "approval" in dialog ? { choice: "deny" } : { answer: null });
  }

  /** Queues `dialog` and returns its reply. Shows `summary` as a notification if the panel is hidden. */
  private waitForReply(dialog: Dialog, summary: string, token: vscode.CancellationToken): Promise<DialogReply> {
    return new Promise((resolve) => {
      this.pendingDialogs.set(dialog.key, { dialog, resolve });
      token.onCancellationRequested(() => this.dismissDialog(dialog));
      this.publishDialogs();
      if (!this.panel.isVisible && isSettingEnabled("notifications")) void this.showNotification(summary);
    });
  }

  private async showNotification(summary: string): Promise<void> {
    if (await vscode.window.showInformationMessage(escapeLinks(summary), "Show")) await this.panel.focus();
  }

  private publishDialogs(): void {
    this.panel.updateState({ dialogs: [...this.pendingDialogs.values()].map(({ dialog }) => dialog) });
    this.changeEmitter.fire();
  }
}
