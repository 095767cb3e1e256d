/** The status bar item, which summarizes the agent's state. */

import * as vscode from "vscode";
import type { Services } from "./services";

type Appearance = [icon: string, text: string, tooltip: string, severity?: "warning" | "error"];

function getAppearance({ server: { state }, conversation: { status }, dialogs, review }: Services): Appearance {
  if (state.kind === "failed") return ["error", "Agent", state.message, "error"];
  if (dialogs.pendingCount) return ["bell-dot", "Agent needs an answer", "Show the question", "warning"];
  if (status?.busy) return ["loading~spin", "Agent", "The agent is working"];
  if (review.hunks.length) return ["diff", `Agent: ${review.hunks.length} to review`, "Show the changed files"];
  return [
    "comment-discussion",
    "Agent",
    status?.model ? `${status.model}, ${status.posture} posture` : "Set up agent-ls",
  ];
}

export function createStatusBarItem(services: Services): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("agentLs", vscode.StatusBarAlignment.Right);
  item.name = "agent-ls";
  item.command = "agentLs.open";
  const updateItem = () => {
    const [icon, text, tooltip, severity] = getAppearance(services);
    item.text = `$(${icon}) ${text}`;
    item.tooltip = tooltip;
    item.backgroundColor = severity && new vscode.ThemeColor(`statusBarItem.${severity}Background`);
  };
  updateItem();
  item.show();
  const { conversation, dialogs, review } = services;
  return vscode.Disposable.from(
    item,
    conversation.onStatus(updateItem),
    dialogs.onChange(updateItem),
    review.onChange(updateItem),
  );
}
