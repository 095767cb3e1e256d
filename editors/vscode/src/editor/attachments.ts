/** Creates a request's attachments from editor state: files, selections, problems and terminal text. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { FileLocation } from "../../shared/derivedTypes";
import type { Attachment } from "../../shared/messages";
import type { Range } from "../../shared/protocol";
import { isEditable } from "./buffers";

const MAX_PROBLEM_COUNT = 100;

/** Returns the active editor if it shows a file or an untitled buffer. */
export function getActiveFileEditor(): vscode.TextEditor | undefined {
  const editor = vscode.window.activeTextEditor;
  return editor && isEditable(editor.document.uri) ? editor : undefined;
}

/** Converts `uri` and `range` to plain JSON. A `vscode.Range` would serialize as an array. */
export function createLocation(uri: vscode.Uri, range?: Range): FileLocation {
  const copyPosition = ({ line, character }: Range["start"]) => ({ line, character });
  return { uri: uri.toString(), range: range && { start: copyPosition(range.start), end: copyPosition(range.end) } };
}

/** Returns an attachment for `selection`, or for the whole file if the selection is missing or empty. */
export function createFileAttachment(uri: vscode.Uri, selection?: Range): Attachment {
  const name = path.basename(uri.fsPath);
  const isEmpty =
    selection?.start.line === selection?.end.line && selection?.start.character === selection?.end.character;
  if (!selection || isEmpty) return { label: name, icon: "file", context: createLocation(uri) };
  const firstLine = selection.start.line + 1;
  const lastLine = selection.end.line + (selection.end.character ? 1 : 0);
  const lines = lastLine > firstLine ? `${firstLine}-${lastLine}` : `${firstLine}`;
  return { label: `${name}:${lines}`, icon: "selection", context: createLocation(uri, selection) };
}

/** Returns an attachment that lists the Problems view's errors, then its warnings. Throws if there are none. */
export function createProblemsAttachment(): Attachment {
  const { Error: error, Warning: warning } = vscode.DiagnosticSeverity;
  const problems = vscode.languages
    .getDiagnostics()
    .flatMap(([uri, diagnostics]) => diagnostics.map((diagnostic) => ({ uri, diagnostic })))
    .filter(({ diagnostic }) => diagnostic.severity <= warning)
    .sort((a, b) => a.diagnostic.severity - b.diagnostic.severity);
  if (!problems.length) throw new Error("The Problems view has no errors or warnings to add.");
  const lines = problems.slice(0, MAX_PROBLEM_COUNT).map(({ uri, diagnostic: { range, severity, message } }) => {
    const location = `${vscode.workspace.asRelativePath(uri, false)}:${range.start.line + 1}`;
    return `${location}: ${severity === error ? "error" : "warning"}: ${message}`;
  });
  if (problems.length > MAX_PROBLEM_COUNT) lines.push(`(and ${problems.length - MAX_PROBLEM_COUNT} more)`);
  const label = `${problems.length} problem${problems.length > 1 ? "s" : ""}`;
  return { label, icon: "warning", context: { label: "The editor's problems", text: lines.join("\n") } };
}

/**
 * Returns an attachment with the active terminal's selection. Throws if nothing is selected. No API reads the
 * selection, so it is copied through the clipboard, whose text is restored afterwards.
 */
export async function createTerminalAttachment(): Promise<Attachment> {
  const clipboard = vscode.env.clipboard;
  const previousText = await clipboard.readText();
  let text = "";
  try {
    await clipboard.writeText("");
    if (vscode.window.activeTerminal) await vscode.commands.executeCommand("workbench.action.terminal.copySelection");
    text = await clipboard.readText();
  } finally {
    await clipboard.writeText(previousText);
  }
  if (!text.trim()) throw new Error("No text is selected in the terminal. Select some, then try again.");
  return { label: "Terminal selection", icon: "terminal", context: { label: "Selected in the terminal", text } };
}
