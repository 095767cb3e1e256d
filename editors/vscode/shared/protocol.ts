/** The JSON of the server's `agentLs/` methods, as docs/protocol.md defines it. */

export interface Option {
  value: string;
  detail: string;
  group: string;
  current: boolean;
}

export interface Todo {
  content: string;
  status: "pending" | "in_progress" | "completed";
}

export interface Status {
  root: string;
  session: string;
  title: string | null;
  model: string | null;
  posture: string;
  thinking: string | null;
  context_tokens: number;
  context_window: number | null;
  cost: number | null;
  busy: boolean;
  queued: string[];
  todos: Todo[];
}

export interface Session {
  id: string;
  title: string;
  /** Seconds since 1970. */
  updated: number;
}

export interface Hunk {
  id: string;
  turn: number;
  uri: string;
  path: string;
  start: number;
  end: number;
  old: string;
  new: string;
  whole_file: boolean;
}

export interface Approval {
  id: string;
  tool: string;
  subject: string;
  reason: string;
  diff: string | null;
  rules: string[];
  rules_file: string;
}

export interface Verdict {
  choice: "once" | "session" | "always" | "deny";
  reason?: string;
  rules?: string[];
}

export interface Question {
  kind: "question" | "pick" | "secret";
  text: string;
  options: Option[];
}

export interface Range {
  start: { line: number; character: number };
  end: { line: number; character: number };
}

export interface Place {
  uri: string;
  range?: Range;
}

export type Context = Place | { label: string; text: string } | { media_type: string; base64: string };

export interface Ask extends Partial<Place> {
  prompt?: string;
  action?: string;
  diagnostics?: unknown[];
  context?: Context[];
}

export interface Completions {
  replace: string;
  items: Option[];
}

export interface Failure {
  kind: string;
  message: string;
}

export type Setting = "model" | "posture" | "thinking";
export type ToolKind = "read" | "search" | "edit" | "execute" | "fetch" | "think" | "other";
export type ToolStatus = "ok" | "error" | "denied";
export type CheckStatus = "running" | "passed" | "failed" | "skipped";

export interface Ending {
  reason: "done" | "failed" | "needs_input" | "limit" | "cancelled";
  error: Failure | null;
  verification: { status: "verified" | "failed" | "unverified"; reason: string } | null;
}

export interface Call {
  id: string;
  name: string;
  title: string;
  kind: ToolKind;
  paths: string[];
  arguments: Record<string, unknown>;
}

export type AgentEvent = { root?: string; parent?: string } & (
  | { type: "turn_started"; turn: number; prompt: string }
  | { type: "text" | "reasoning"; message: string; delta: string }
  | { type: "retry"; message: string; delay: number; error: Failure }
  | ({ type: "tool_started" } & Call)
  | { type: "tool_output"; id: string; delta: string }
  | { type: "tool_finished"; id: string; status: ToolStatus; output: string; summary: string; diff: string | null }
  | { type: "compacted"; tokens_before: number; tokens_after: number }
  | { type: "notice"; text: string; level: "info" | "warning" }
  | { type: "progress"; label: string; done: number; total: number | null }
  | { type: "message_joined" | "draft"; text: string }
  | { type: "check"; command: string; status: CheckStatus; output: string }
  | { type: "node"; name: string; state: "started" | "finished" }
  | { type: "history_changed" }
  | ({ type: "turn_ended" } & Ending)
  // What these say reaches the panel through the status and the hunks.
  | { type: "usage" | "plan" | "files_changed" | "review_changed" | "settings_changed" | "queue_changed" }
);

/** Each `agentLs/` request's params and result. */
export interface Requests {
  status: [object, Status];
  history: [object, { session: string; events: AgentEvent[] }];
  sessions: [object, Session[]];
  resume: [{ session?: string }, Status];
  deleteSession: [{ session: string }, unknown];
  choices: [{ setting: Setting | "provider" }, Option[]];
  choose: [Partial<Record<Setting, string>>, Status];
  connect: [{ provider: string; key?: string; base_url?: string; model?: string }, { message: string }];
  complete: [{ text: string }, Completions];
  clearQueue: [object, { prompts: string[] }];
  original: [{ uri: string; turn?: number }, { text: string | null }];
}
