/** Collects other language servers' diagnostics for a file's current text, whether or not the file is open. */

import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { findLoadedDocument, isUserBuffer } from "./buffers";

/** VS Code's TypeScript extension publishes diagnostics only for files in a tab, but checks any file on request. */
const TYPESCRIPT_LANGUAGES = ["typescript", "typescriptreact", "javascript", "javascriptreact"];
/** A file's diagnostics arrive in several reports, syntax errors first. This long without one ends the series. */
const DEBOUNCE_MS = 200;
/** No report arrives for a file that was clean and still is, so a file counts as clean after this long. */
const NO_REPORT_TIMEOUT_MS = 1500;
/** Loading a larger file only for its diagnostics would delay each edit by seconds. */
const MAX_LOADED_FILE_BYTES = 2_000_000;

interface TypeScriptDiagnostic {
  start: { line: number; offset: number };
  end: { line: number; offset: number };
  text: string;
  code: number;
  category: string;
}

const changeTimes = new WeakMap<vscode.TextDocument, number>();
const reportTimes = new Map<string, number>();

/** Records when each document last changed, and when its diagnostics were last reported. */
export function watchDiagnostics(): vscode.Disposable {
  return vscode.Disposable.from(
    vscode.workspace.onDidOpenTextDocument((document) => changeTimes.set(document, Date.now())),
    vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
      if (contentChanges.length) changeTimes.set(document, Date.now());
    }),
    vscode.languages.onDidChangeDiagnostics(({ uris }) => {
      for (const uri of uris) reportTimes.set(uri.toString(), Date.now());
    }),
  );
}

/**
 * Returns the diagnostics for the current text of `uri`, or undefined if they are not available within `timeoutMs`. An
 * empty list in that case would make the file's existing errors appear to be new later.
 */
export async function collectDiagnostics(uri: vscode.Uri, timeoutMs: number): Promise<vscode.Diagnostic[] | undefined> {
  const deadline = Date.now() + timeoutMs;
  try {
    if (!findLoadedDocument(uri) && (await vscode.workspace.fs.stat(uri)).size > MAX_LOADED_FILE_BYTES)
      return undefined;
    const document = await vscode.workspace.openTextDocument(uri);
    if (!(await waitUntil(() => isUpToDate(document), deadline))) return undefined;
    const typescript = vscode.extensions.getExtension("vscode.typescript-language-features");
    if (typescript && TYPESCRIPT_LANGUAGES.includes(document.languageId)) {
      const diagnostics = await resolveBeforeDeadline(deadline, requestTypeScriptDiagnostics(typescript, uri));
      if (diagnostics) return [...diagnostics, ...(hasFreshReport(document) ? getNonTypeScriptDiagnostics(uri) : [])];
    }
    const isFresh =
      !hasDiagnosticProvider(document) ||
      (await waitUntil(() => hasFreshReport(document) || isPresumedClean(document), deadline));
    return isFresh && Date.now() < deadline ? vscode.languages.getDiagnostics(uri) : undefined;
  } catch {
    return []; // The file does not exist, or is not text.
  }
}

function getNonTypeScriptDiagnostics(uri: vscode.Uri): vscode.Diagnostic[] {
  return vscode.languages.getDiagnostics(uri).filter((diagnostic) => diagnostic.source !== "ts");
}

/** Returns whether `document` is a user buffer or matches the disk. A hidden one reloads only after a watcher event. */
async function isUpToDate(document: vscode.TextDocument): Promise<boolean> {
  if (isUserBuffer(document)) return true;
  const diskText = await vscode.workspace.decode(await vscode.workspace.fs.readFile(document.uri), {
    uri: document.uri,
  });
  return diskText.replace(/\r\n?/g, "\n") === document.getText().replaceAll("\r\n", "\n");
}

/** Returns whether diagnostics were reported since the last change of `document`, and not in the last `DEBOUNCE_MS`. */
function hasFreshReport(document: vscode.TextDocument): boolean {
  const reportTime = reportTimes.get(document.uri.toString()) ?? 0;
  return reportTime >= (changeTimes.get(document) ?? 0) && Date.now() - reportTime >= DEBOUNCE_MS;
}

/**
 * Returns whether `document` has no diagnostics, and none were reported within `NO_REPORT_TIMEOUT_MS` of its change.
 */
function isPresumedClean(document: vscode.TextDocument): boolean {
  const changeTime = changeTimes.get(document) ?? 0;
  const isReportExpected =
    (reportTimes.get(document.uri.toString()) ?? 0) >= changeTime ||
    vscode.languages.getDiagnostics(document.uri).length;
  return !isReportExpected && Date.now() - changeTime >= NO_REPORT_TIMEOUT_MS;
}

/**
 * Guesses whether an extension reports diagnostics for the document. No API lists the language servers, but an
 * extension that activates for the document's language probably has one.
 */
function hasDiagnosticProvider({ languageId, uri }: vscode.TextDocument): boolean {
  const supportsLanguage = ({ packageJSON }: vscode.Extension<unknown>) => {
    const manifest = packageJSON as {
      name: string;
      activationEvents?: string[];
      contributes?: { languages?: { id: string }[] };
    };
    const declaresLanguage = manifest.contributes?.languages?.some(({ id }) => id === languageId);
    return manifest.activationEvents?.includes(`onLanguage:${languageId}`) || (declaresLanguage && "main" in manifest);
  };
  const isProse = languageId === "plaintext" || languageId === "markdown";
  return reportTimes.has(uri.toString()) || (!isProse && vscode.extensions.all.some(supportsLanguage));
}

/** Requests the syntactic and semantic diagnostics of `file` from tsserver. Returns undefined if it sends no result. */
async function requestTypeScriptDiagnostics(
  extension: vscode.Extension<unknown>,
  file: vscode.Uri,
): Promise<vscode.Diagnostic[] | undefined> {
  await extension.activate();
  const diagnostics: TypeScriptDiagnostic[] = [];
  for (const request of ["syntacticDiagnosticsSync", "semanticDiagnosticsSync"]) {
    type Response = { body?: TypeScriptDiagnostic[] } | undefined;
    const response = await vscode.commands.executeCommand<Response>("typescript.tsserverRequest", request, { file });
    if (!response?.body) return undefined;
    diagnostics.push(...response.body);
  }
  return diagnostics.map(({ start, end, text, code, category }) => {
    const range = new vscode.Range(start.line - 1, start.offset - 1, end.line - 1, end.offset - 1);
    const severity = category === "error" ? vscode.DiagnosticSeverity.Error : vscode.DiagnosticSeverity.Warning;
    return Object.assign(new vscode.Diagnostic(range, text, severity), { source: "ts", code });
  });
}

/** Returns the result of `promise`, or undefined if it rejects or is still pending at `deadline`. */
function resolveBeforeDeadline<T>(deadline: number, promise: Promise<T>): Promise<T | undefined> {
  return Promise.race([promise.catch(() => undefined), sleep(Math.max(0, deadline - Date.now()), undefined)]);
}

/** Polls `predicate` until it is true or `deadline` passes, and returns whether it became true. */
async function waitUntil(predicate: () => boolean | Promise<boolean>, deadline: number): Promise<boolean> {
  while (!(await predicate())) {
    if (Date.now() >= deadline) return false;
    await sleep(25);
  }
  return true;
}
