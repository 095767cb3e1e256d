/** Shows unreviewed hunks in editors: line highlights, the old text on hover, and Keep and Revert code lenses. */

import * as vscode from "vscode";
import type { Hunk } from "../../shared/protocol";
import { EDITABLE_SELECTOR } from "../editor/buffers";
import { isFormattedOnSave } from "../editor/saving";
import { showStatusMessage } from "../notifications";
import type { Services } from "../services";
import { countLines, type ReviewManager } from "./reviewManager";

const getThemeColor = (id: string) => new vscode.ThemeColor(id);

/** Keeps the decorations, the code lenses and the context keys that list files in sync with the unreviewed hunks. */
export function registerHunkDecorations({ review, panel }: Services): vscode.Disposable {
  const createRulerOptions = (id: string) => ({
    isWholeLine: true,
    overviewRulerColor: getThemeColor(id),
    overviewRulerLane: vscode.OverviewRulerLane.Left,
  });
  const addedDecorationType = vscode.window.createTextEditorDecorationType({
    ...createRulerOptions("editorOverviewRuler.addedForeground"),
    backgroundColor: getThemeColor("diffEditor.insertedLineBackground"),
    // High-contrast themes define this border colour instead of the background colour.
    borderColor: getThemeColor("diffEditor.insertedTextBorder"),
    borderStyle: "dashed",
    borderWidth: "1px 0",
  });
  const removedDecorationType = vscode.window.createTextEditorDecorationType({
    ...createRulerOptions("editorOverviewRuler.deletedForeground"),
    borderColor: getThemeColor("editorGutter.deletedBackground"),
    borderStyle: "solid",
    borderWidth: "2px 0 0 0",
  });

  const updateDecorations = () => {
    const editors = vscode.window.visibleTextEditors;
    for (const editor of editors) {
      const hunks = review.getFileHunks(editor.document.uri);
      editor.setDecorations(addedDecorationType, hunks.filter((hunk) => hunk.new).map(createDecoration));
      editor.setDecorations(removedDecorationType, hunks.filter((hunk) => !hunk.new).map(createDecoration));
    }
    const formatOnSaveEditors = editors.filter(
      ({ document }) => review.getFileHunks(document.uri).length && isFormattedOnSave(document),
    );
    setPathsContext(
      "filesInReview",
      review.hunks.map(({ uri }) => vscode.Uri.parse(uri)),
    );
    setPathsContext(
      "filesSavedUnformatted",
      formatOnSaveEditors.map(({ document }) => document.uri),
    );
  };
  const lensChangeEmitter = new vscode.EventEmitter<void>();
  const lensProvider = {
    onDidChangeCodeLenses: lensChangeEmitter.event,
    provideCodeLenses: (document: vscode.TextDocument) =>
      review.getFileHunks(document.uri).flatMap((hunk) => createCodeLenses(hunk, document)),
  };
  return vscode.Disposable.from(
    addedDecorationType,
    removedDecorationType,
    lensChangeEmitter,
    review.onChange(updateDecorations),
    review.onChange(() => lensChangeEmitter.fire()),
    // An editor that loses focus cancels its pending code lens update, which leaves the lenses missing or inactive.
    panel.onMessage(({ type }) => type === "focused" && lensChangeEmitter.fire()),
    vscode.window.onDidChangeVisibleTextEditors(updateDecorations),
    vscode.workspace.onDidChangeConfiguration(updateDecorations),
    vscode.languages.registerCodeLensProvider(EDITABLE_SELECTOR, lensProvider),
  );
}

/** Sets the context key `agentLs.<key>` to the paths of `uris`, for `resourcePath in ...` clauses. */
function setPathsContext(key: string, uris: vscode.Uri[]): void {
  // `resourcePath` is `fsPath` in a local window, and `path` in a remote one.
  const paths = new Set(uris.flatMap((uri) => [uri.fsPath, uri.path]));
  void vscode.commands.executeCommand("setContext", `agentLs.${key}`, [...paths]);
}

function getHunkRange({ start, end }: Hunk): vscode.Range {
  return new vscode.Range(start, 0, Math.max(start, end - 1), Number.MAX_SAFE_INTEGER);
}

function createDecoration(hunk: Hunk): vscode.DecorationOptions {
  if (!hunk.old) return { range: getHunkRange(hunk) };
  const lines = hunk.old.replace(/\r?\n$/, "").split(/\r?\n/);
  // Each line is prefixed with "-", so none can close the code fence.
  const hoverMessage = new vscode.MarkdownString("Before the agent's change:");
  return {
    range: getHunkRange(hunk),
    hoverMessage: hoverMessage.appendCodeblock(lines.map((line) => `-${line}`).join("\n"), "diff"),
  };
}

function createCodeLenses(hunk: Hunk, document: vscode.TextDocument): vscode.CodeLens[] {
  const range = document.validateRange(new vscode.Range(hunk.start, 0, hunk.start, 0));
  return [
    { title: "$(check)\u00a0Keep", command: "agentLs.keepHunk", arguments: [hunk] },
    { title: "$(discard)\u00a0Revert", command: "agentLs.revertHunk", arguments: [hunk] },
    {
      title: `+${countLines(hunk.new)} -${countLines(hunk.old)}`,
      tooltip: "Compare with the checkpoint",
      command: "agentLs.showDiff",
      arguments: [document.uri],
    },
  ].map((command) => new vscode.CodeLens(range, command));
}

/** Returns the hunks that intersect the active selection. Shows a status message if there are none. */
export function getHunksAtCursor(review: ReviewManager): Hunk[] {
  const editor = vscode.window.activeTextEditor;
  const hunks = editor
    ? review.getFileHunks(editor.document.uri).filter((hunk) => getHunkRange(hunk).intersection(editor.selection))
    : [];
  if (!hunks.length) showStatusMessage("There is no agent change at the cursor.");
  return hunks;
}

/**
 * Moves the cursor to the next (`direction` 1) or previous (-1) hunk, continuing in other files and wrapping around.
 */
export async function goToHunk(review: ReviewManager, direction: 1 | -1): Promise<void> {
  const hunks = review.hunks.filter((hunk) => hunk.new || !hunk.whole_file);
  if (direction < 0) hunks.reverse();
  const editor = vscode.window.activeTextEditor;
  const currentFileHunks = new Set(editor ? review.getFileHunks(editor.document.uri) : []);
  const nextInFile = hunks.find(
    (hunk) => currentFileHunks.has(hunk) && direction * (hunk.start - (editor?.selection.active.line ?? 0)) > 0,
  );
  const target = nextInFile ?? hunks[(hunks.findLastIndex((hunk) => currentFileHunks.has(hunk)) + 1) % hunks.length];
  if (!target) showStatusMessage("No changes await review.");
  else
    await vscode.window.showTextDocument(vscode.Uri.parse(target.uri), {
      selection: new vscode.Range(target.start, 0, target.start, 0),
    });
}
