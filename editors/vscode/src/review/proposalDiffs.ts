/** Shows an edit that awaits approval in VS Code's diff editor, because the side bar is too narrow for a large diff. */

import * as path from "node:path";
import { applyPatch, parsePatch, type StructuredPatch } from "diff";
import * as vscode from "vscode";
import { resolveFileUri } from "../editor/buffers";

const SCHEME = "agent-ls-proposal";
const TITLE = "Proposed by the Agent";

/** The text of each proposal URI. The query is the dialog's key, and the fragment is `before` or `after`. */
const contentByUri = new Map<string, string>();

export function registerProposalProvider(): vscode.Disposable {
  return vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
    provideTextDocumentContent: (uri) => contentByUri.get(uri.toString()),
  });
}

/** Removes BOMs and converts CRLF to LF. VS Code also normalizes a document's text, and the patch must match it. */
function normalizeText(text: string): string {
  return text.replaceAll("\r\n", "\n").replaceAll("\ufeff", "");
}

/**
 * Applies `patch` in memory, and returns the file's URI and the `before` and `after` URIs. Throws if it does not apply.
 */
async function createDiffUris(root: string, key: number, patch: StructuredPatch): Promise<vscode.Uri[]> {
  const resolvePatchPath = (name = "") => resolveFileUri(root, name.replace(/^[ab]\//, ""));
  const file = resolvePatchPath(patch.isDelete ? patch.oldFileName : patch.newFileName);
  const before = patch.isCreate
    ? ""
    : normalizeText((await vscode.workspace.openTextDocument(resolvePatchPath(patch.oldFileName))).getText());
  const after = applyPatch(before, patch);
  if (after === false) throw new Error(`${path.basename(file.path)} has changed since the agent proposed this edit.`);
  const sideUris = Object.entries({ before, after }).map(([fragment, text]) => {
    const sideUri = file.with({ scheme: SCHEME, query: String(key), fragment });
    contentByUri.set(sideUri.toString(), text);
    return sideUri;
  });
  return [file, ...sideUris];
}

/** Opens `diff` in the diff editor, or in the multi-file diff editor if it changes several files. */
export async function showProposal(root: string, key: number, diff: string): Promise<void> {
  const files = await Promise.all(parsePatch(normalizeText(diff)).map((patch) => createDiffUris(root, key, patch)));
  const [file, ...sideUris] = files.length === 1 ? files.flat() : [];
  if (file) await vscode.commands.executeCommand("vscode.diff", ...sideUris, `${path.basename(file.path)} (${TITLE})`);
  else await vscode.commands.executeCommand("vscode.changes", TITLE, files);
}

export function closeProposal(): void {
  if (!contentByUri.size) return;
  contentByUri.clear();
  const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
  void vscode.window.tabGroups.close(
    tabs.filter(({ label }) => label.includes(TITLE)),
    true,
  );
}
