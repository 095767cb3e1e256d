/** The messages between the extension host and the chat webview, and the state that they carry. */

import type { AgentEvent, Answer, Approval, CompleteResult, ContextItem, Question, Status } from "./protocol";

export type ServerState =
  | { kind: "untrusted" | "noFolder" | "missing" | "installing" | "starting" | "ready" }
  | { kind: "failed"; message: string; installable: boolean };

/** Context for the next request. The webview persists these objects, so the field names must not change. */
export interface Attachment {
  label: string;
  icon: string;
  context: ContextItem;
}

/** A file with unreviewed hunks. `added` and `removed` count the lines of those hunks. */
export interface ChangedFile {
  uri: string;
  path: string;
  status: "added" | "modified" | "deleted";
  added: number;
  removed: number;
}

/** An approval or a question that waits for the user's reply. */
export type Dialog = { key: number } & ({ approval: Approval } | { question: Question });
export type DialogReply = Answer | { answer: string | null };

/** Everything that the panel shows apart from the transcript. */
export interface PanelState {
  server: ServerState;
  status: Status | null;
  /** The selected workspace folder's name, or null unless the workspace has several. */
  workspaceFolderName: string | null;
  changedFiles: ChangedFile[];
  dialogs: Dialog[];
  currentFile: Attachment | null;
}

export const INITIAL_PANEL_STATE: PanelState = {
  server: { kind: "starting" },
  status: null,
  workspaceFolderName: null,
  changedFiles: [],
  dialogs: [],
  currentFile: null,
};

/**
 * A server event, or `prompt_submitted`, which shows a prompt as soon as it is sent. The server sends no event that
 * contains a slash command's text.
 */
export type PanelEvent = AgentEvent | { type: "prompt_submitted"; prompt: string; attachmentLabels: string[] };

export type HostMessage =
  | { type: "updateState"; state: Partial<PanelState> }
  | { type: "appendEvents"; events: PanelEvent[] }
  | { type: "replaceHistory"; events: PanelEvent[] }
  | { type: "addAttachment"; attachment: Attachment }
  | { type: "showCompletions"; text: string; completions: CompleteResult }
  | { type: "focusInput" };

/** The allowlist of `agentLs.` commands that the webview may execute. */
export const PANEL_COMMANDS = [
  "attach",
  "cancel",
  "chooseFolder",
  "chooseModel",
  "choosePosture",
  "chooseThinking",
  "connect",
  "editQueue",
  "install",
  "keepAll",
  "keepFile",
  "manageTrust",
  "openFolder",
  "restart",
  "revertAll",
  "revertFile",
  "settings",
  "showChanges",
  "showDiff",
  "showLog",
  "showProposal",
] as const;
export type PanelCommand = (typeof PANEL_COMMANDS)[number];

export type WebviewMessage =
  | { type: "ready" }
  | { type: "focused" }
  | { type: "submitPrompt"; prompt: string; attachments?: Attachment[]; currentFile?: Attachment }
  | { type: "replyToDialog"; key: number; reply: DialogReply }
  | { type: "requestCompletions"; text: string }
  | { type: "copyText"; text: string }
  | { type: "openFile"; path: string; line?: number }
  | { type: "executeCommand"; name: PanelCommand; uri?: string };
