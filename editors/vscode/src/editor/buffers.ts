/**
 * Restricts LSP document synchronization to user buffers: documents that are shown in a tab or have unsaved changes.
 *
 * VS Code also holds hidden documents, such as those loaded for their diagnostics. A workspace edit to one of these
 * would open it as an unsaved tab, whereas the user expects a write to disk.
 */

import * as path from "node:path";
import * as vscode from "vscode";
import * as lsp from "vscode-languageclient/node";

export const EDITABLE_SELECTOR = [{ scheme: "file" }, { scheme: "untitled" }];

export function isEditable(uri: vscode.Uri): boolean {
  return EDITABLE_SELECTOR.some(({ scheme }) => scheme === uri.scheme);
}

/** Returns whether `document` is shown in a tab or has unsaved changes. */
export function isUserBuffer(document: vscode.TextDocument): boolean {
  const showsDocument = ({ input }: vscode.Tab) => {
    const uri =
      input instanceof vscode.TabInputTextDiff ? input.modified : input instanceof vscode.TabInputText && input.uri;
    return uri && uri.toString() === document.uri.toString();
  };
  return document.isDirty || vscode.window.tabGroups.all.some((group) => group.tabs.some(showsDocument));
}

export function findLoadedDocument(uri: vscode.Uri): vscode.TextDocument | undefined {
  return vscode.workspace.textDocuments.find((document) => document.uri.toString() === uri.toString());
}

/**
 * Returns the URI of the server's path `name`, relative to `root`. The server names an untitled buffer NAME.untitled.
 */
export function resolveFileUri(root: string, name: string): vscode.Uri {
  const untitledDocument = vscode.workspace.textDocuments.find(
    ({ isUntitled, uri }) => isUntitled && `${uri.path}.untitled` === name,
  );
  return untitledDocument?.uri ?? vscode.Uri.file(path.resolve(vscode.Uri.parse(root).fsPath, name));
}

/** Returns the file type of `uri`, or undefined if it does not exist. */
export async function getFileType(uri: vscode.Uri): Promise<vscode.FileType | undefined> {
  if (uri.scheme === "untitled") return vscode.FileType.File;
  return vscode.workspace.fs.stat(uri).then(
    ({ type }) => type,
    () => undefined,
  );
}

/** Language client middleware that sends `didOpen` and `didClose` as documents become or cease to be user buffers. */
export class BufferTracker {
  private readonly syncedDocuments = new Set<vscode.TextDocument>();
  private client: lsp.LanguageClient | undefined;
  private subscriptions: vscode.Disposable | undefined;

  readonly middleware: lsp.Middleware = {
    didOpen: (document) => this.syncDocument(document),
    didChange: (change, next) =>
      this.syncedDocuments.has(change.document) ? next(change) : this.syncDocument(change.document),
    didSave: (document, next) => (this.syncedDocuments.has(document) ? next(document) : Promise.resolve()),
    didClose: (document) => this.setDocumentOpen(document, false),
  };

  /** Sends the current user buffers to the server of `client`, and starts to track changes. */
  attachClient(client: lsp.LanguageClient): void {
    const syncAllDocuments = () =>
      Promise.all(vscode.workspace.textDocuments.map((document) => this.syncDocument(document)));
    this.client = client;
    this.subscriptions = vscode.Disposable.from(
      vscode.window.tabGroups.onDidChangeTabs(syncAllDocuments),
      // The dirty flag changes in a separate event after the first text change, and the client ignores that event.
      vscode.workspace.onDidChangeTextDocument(
        ({ document, contentChanges }) => contentChanges.length || this.syncDocument(document),
      ),
    );
    void syncAllDocuments();
  }

  dispose(): void {
    this.client = undefined;
    this.subscriptions?.dispose();
  }

  private syncDocument(document: vscode.TextDocument): Promise<void> {
    return this.setDocumentOpen(document, isEditable(document.uri) && isUserBuffer(document));
  }

  /** Sends `didOpen` or `didClose` for `document`, unless the server's state already matches `isOpen`. */
  private async setDocumentOpen(document: vscode.TextDocument, isOpen: boolean): Promise<void> {
    if (!this.client?.isRunning() || isOpen === this.syncedDocuments.has(document)) return;
    const converter = this.client.code2ProtocolConverter;
    if (isOpen) {
      this.syncedDocuments.add(document);
      await this.client.sendNotification(
        lsp.DidOpenTextDocumentNotification.type,
        converter.asOpenTextDocumentParams(document),
      );
    } else {
      this.syncedDocuments.delete(document);
      await this.client.sendNotification(
        lsp.DidCloseTextDocumentNotification.type,
        converter.asCloseTextDocumentParams(document),
      );
    }
  }
}
