/** Helpers for notifications and status bar messages. */

import * as vscode from "vscode";

/**
 * Inserts a zero-width space into each `[text](target)`, which notifications and input boxes would render as a link
 * that can execute a command.
 */
export function escapeLinks(text: string): string {
  return text.replaceAll("](", "]\u200b(");
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function showError(error: unknown): void {
  void vscode.window.showErrorMessage(escapeLinks(getErrorMessage(error)));
}

/** Shows `text` in the status bar for five seconds. Use it for a result that needs no acknowledgement. */
export function showStatusMessage(text: string): void {
  vscode.window.setStatusBarMessage(text, 5000);
}
