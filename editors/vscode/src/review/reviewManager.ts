/** The unreviewed hunks, and the commands that keep or revert them. */

import * as vscode from "vscode";
import type { ChangedFile } from "../../shared/messages";
import type { Hunk } from "../../shared/protocol";
import { getWorkspaceFolderUri, type ServerManager } from "../server/serverManager";

export type ReviewAction = "keep" | "revert";

export function countLines(text: string): number {
  return text ? text.replace(/\n$/, "").split("\n").length : 0;
}

/** Mirrors the hunks of the latest `agentLs/hunks` notification. */
export class ReviewManager {
  private readonly changeEmitter = new vscode.EventEmitter<void>();
  readonly onChange = this.changeEmitter.event;
  /** Sorted by path, then by line. */
  hunks: Hunk[] = [];
  private hunksByUri = new Map<string, Hunk[]>();

  constructor(private readonly server: ServerManager) {
    server.onHunks((hunks) => this.setHunks(hunks));
    server.onState(({ kind }) => kind === "ready" || this.setHunks([]));
  }

  /** Notifies the server when a file with hunks changes on disk. A git checkout or stash can remove a hunk. */
  watchDisk(): vscode.Disposable {
    const watcher = vscode.workspace.createFileSystemWatcher("**");
    for (const onChange of [watcher.onDidCreate, watcher.onDidChange, watcher.onDidDelete]) {
      onChange((uri) => this.getFileHunks(uri).length && this.server.notifyFileChanged(uri));
    }
    return watcher;
  }

  get changedFiles(): ChangedFile[] {
    return [...this.hunksByUri].map(([uri, hunks]) => {
      const wholeFileHunk = hunks.findLast((hunk) => hunk.whole_file);
      const sumLines = (side: "old" | "new") => hunks.reduce((total, hunk) => total + countLines(hunk[side]), 0);
      const status =
        wholeFileHunk?.new && !wholeFileHunk.old
          ? "added"
          : wholeFileHunk?.old && !wholeFileHunk.new
            ? "deleted"
            : "modified";
      return { uri, path: hunks[0]?.path ?? "", status, added: sumLines("new"), removed: sumLines("old") };
    });
  }

  getFileHunks(uri: vscode.Uri): readonly Hunk[] {
    return this.hunksByUri.get(uri.toString()) ?? [];
  }

  /** Keeps or reverts `hunks`, which must belong to one workspace folder. */
  async resolveHunks(action: ReviewAction, hunks: readonly Hunk[]): Promise<void> {
    if (hunks[0]) await this.server.executeCommand(action, { uri: hunks[0].uri, hunks: hunks.map(({ id }) => id) });
  }

  /** Keeps or reverts all hunks in `file`, or in every workspace folder if `file` is omitted. */
  async resolveAllHunks(action: ReviewAction, file?: vscode.Uri): Promise<void> {
    // A project root can be an ancestor of its workspace folder, so a file can be outside every workspace folder.
    const workspaceFolders = [...this.hunksByUri.keys()].map(
      (uri) => getWorkspaceFolderUri(vscode.Uri.parse(uri)) ?? this.server.workspaceFolder,
    );
    const targetUris = file ? [file] : workspaceFolders;
    for (const uri of new Set(targetUris.map(String))) await this.server.executeCommand(action, { uri, all: true });
  }

  private setHunks(hunks: Hunk[]): void {
    this.hunks = hunks.sort((a, b) => a.path.localeCompare(b.path) || a.start - b.start);
    this.hunksByUri = new Map();
    for (const hunk of hunks) {
      // Python and VS Code escape different characters in a URI.
      const uri = vscode.Uri.parse(hunk.uri).toString();
      if (!this.hunksByUri.get(uri)?.push(hunk)) this.hunksByUri.set(uri, [hunk]);
    }
    this.changeEmitter.fire();
  }
}
