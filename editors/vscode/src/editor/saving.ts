/**
 * Saves the agent's edits without formatting. A formatter's changes would be attributed to the user, which would remove
 * the hunks from the review and make an undo conflict.
 */

import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { findLoadedDocument } from "./buffers";

const TYPING_PAUSE_MS = 1000;
const FORMAT_ON_SAVE_SETTINGS = [
  "editor.formatOnSave",
  "files.trimTrailingWhitespace",
  "files.trimFinalNewlines",
  "files.insertFinalNewline",
];

let lastInputTime = 0;
let saveQueue: Promise<unknown> = Promise.resolve();

/** Records the time of the user's latest keyboard or mouse input in a text editor. */
export function watchTyping(): vscode.Disposable {
  return vscode.window.onDidChangeTextEditorSelection(({ kind }) => {
    const { Keyboard, Mouse } = vscode.TextEditorSelectionChangeKind;
    if (kind === Keyboard || kind === Mouse) lastInputTime = Date.now();
  });
}

/** Returns whether saving `document` runs a formatter, a whitespace fix or a code action. */
export function isFormattedOnSave(document: vscode.TextDocument): boolean {
  if (document.isUntitled) return false;
  const settings = vscode.workspace.getConfiguration(undefined, document);
  const actions = Object.values(settings.get<Record<string, unknown> | null>("editor.codeActionsOnSave") ?? {});
  return FORMAT_ON_SAVE_SETTINGS.some((name) => settings.get(name)) || actions.some((when) => when && when !== "never");
}

/**
 * Saves the buffer of `uri` without formatting, after any earlier such save. This is best effort: if the buffer stays
 * unsaved, the server temporarily writes its text to disk.
 */
export async function saveWithoutFormatting(uri: vscode.Uri): Promise<void> {
  const saveDocument = async () => {
    const document = findLoadedDocument(uri);
    if (!document?.isDirty || document.isUntitled) return;
    if (vscode.window.activeTextEditor?.document === document) await saveActiveEditorWithoutFormatting();
    else if (!isFormattedOnSave(document)) await document.save();
    else await activateAndSave(document);
  };
  saveQueue = saveQueue.then(saveDocument, saveDocument);
  await saveQueue;
}

/**
 * Runs `applyEdit`, then saves each of `uris` that is formatted on save, before Save All, a task or auto-save can
 * format it. A buffer that already had unsaved changes is saved only if auto-save is enabled.
 */
export async function applyEditAndSave<T>(uris: vscode.Uri[], applyEdit: () => T | Thenable<T>): Promise<T> {
  const urisToSave = uris.filter((uri) => {
    const document = findLoadedDocument(uri);
    if (!document || !isFormattedOnSave(document)) return false;
    return !document.isDirty || vscode.workspace.getConfiguration("files", document).get("autoSave") !== "off";
  });
  const result = await applyEdit();
  for (const uri of urisToSave) await saveWithoutFormatting(uri);
  return result;
}

export async function saveActiveEditorWithoutFormatting(): Promise<void> {
  await vscode.commands.executeCommand("workbench.action.files.saveWithoutFormatting");
}

/**
 * Activates `document`, saves it and restores the previous tab, because only the active editor can be saved without
 * formatting. Does nothing if the user keeps typing.
 */
async function activateAndSave(document: vscode.TextDocument): Promise<void> {
  await sleep(Math.max(0, lastInputTime + TYPING_PAUSE_MS - Date.now()));
  if (Date.now() - lastInputTime < TYPING_PAUSE_MS) return;
  const group = vscode.window.tabGroups.activeTabGroup;
  const previousTab = group.activeTab;
  const tabCount = group.tabs.length;
  // Other kinds of tab, such as a terminal, could not be restored.
  if (
    previousTab &&
    !(previousTab.input instanceof vscode.TabInputText || previousTab.input instanceof vscode.TabInputTextDiff)
  )
    return;
  const options = { preserveFocus: true, preview: false, viewColumn: group.viewColumn };
  await vscode.window.showTextDocument(document, options);
  if (vscode.window.activeTextEditor?.document === document) await saveActiveEditorWithoutFormatting();
  const temporaryTab = group.tabs.length > tabCount && !document.isDirty ? group.activeTab : undefined;
  const restoreOptions = { ...options, preview: previousTab?.isPreview };
  if (previousTab?.input instanceof vscode.TabInputText)
    await vscode.window.showTextDocument(previousTab.input.uri, restoreOptions);
  if (previousTab?.input instanceof vscode.TabInputTextDiff) {
    await vscode.commands.executeCommand(
      "vscode.diff",
      previousTab.input.original,
      previousTab.input.modified,
      previousTab.label,
      restoreOptions,
    );
  }
  if (temporaryTab) await vscode.window.tabGroups.close(temporaryTab, true);
}
