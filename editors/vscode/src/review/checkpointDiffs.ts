/** Opens VS Code's diff editor to compare a checkpoint with a file's current text. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { Hunk } from "../../shared/protocol";
import { getFileType } from "../editor/buffers";
import { showStatusMessage } from "../notifications";
import type { ServerManager } from "../server/serverManager";
import type { ReviewManager } from "./reviewManager";

const SCHEME = "agent-ls-checkpoint";

/** Provides the content of checkpoint URIs. The query identifies the file and the turn; a URI without one is empty. */
export function registerCheckpointProvider(server: ServerManager): vscode.Disposable {
  return vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
    async provideTextDocumentContent({ query }) {
      if (!query) return "";
      await server.startPromise;
      const { uri, turn } = JSON.parse(query) as Hunk;
      return (await server.sendRequest("original", { uri, turn })).text ?? "";
    },
  });
}

/**
 * Returns the original and modified URIs. The original is the file before the earliest turn with an unreviewed hunk in
 * it.
 */
async function getDiffUris(review: ReviewManager, uri: vscode.Uri): Promise<[vscode.Uri, vscode.Uri]> {
  const [earliestHunk] = review.getFileHunks(uri).toSorted((a, b) => a.turn - b.turn);
  const emptyUri = uri.with({ scheme: SCHEME });
  // VS Code caches content by URI. The hunk id distinguishes equal turn numbers in different sessions.
  const originalUri = emptyUri.with({ query: JSON.stringify(earliestHunk, ["uri", "turn", "id"]) });
  return [originalUri, (await getFileType(uri)) === undefined ? emptyUri : uri];
}

export async function showDiff(review: ReviewManager, uri: vscode.Uri): Promise<void> {
  const title = `${path.basename(uri.fsPath)} (Agent Changes)`;
  if (!review.getFileHunks(uri).length) showStatusMessage("This file has no changes to review.");
  else await vscode.commands.executeCommand("vscode.diff", ...(await getDiffUris(review, uri)), title);
}

export async function showAllDiffs(review: ReviewManager): Promise<void> {
  const uris = review.changedFiles.map(({ uri }) => vscode.Uri.parse(uri));
  const resources = await Promise.all(uris.map(async (uri) => [uri, ...(await getDiffUris(review, uri))]));
  if (!resources.length) showStatusMessage("No changes await review.");
  else await vscode.commands.executeCommand("vscode.changes", "Agent Changes", resources);
}
