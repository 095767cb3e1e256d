/** Reduces events to a list of turns. Each streamed text is a separate signal, so a delta re-renders only one block. */

import { type Signal, signal } from "@preact/signals";
import type { CheckStatus, ToolStatus, TurnResult } from "../../shared/derivedTypes";
import type { PanelEvent } from "../../shared/messages";
import type { AgentEvent, ToolStarted } from "../../shared/protocol";

/** Only this much of the end of a running tool's output is kept. The tool's result replaces it. */
const MAX_STREAMED_OUTPUT_CHARACTERS = 20_000;

export interface ToolResult {
  status: ToolStatus | "running" | "stopped";
  summary?: string;
  diff?: string | null;
}

export interface TextItem {
  kind: "text" | "reasoning";
  message: string;
  text: Signal<string>;
}

export interface ToolItem {
  kind: "tool";
  call: ToolStarted;
  result: Signal<ToolResult>;
  output: Signal<string>;
  /** The subagent's items, if this is a `task` call. */
  items: Signal<TurnItem[]>;
}

export type TurnItem =
  | TextItem
  | ToolItem
  | { kind: "userMessage" | "workflowNode"; text: string }
  | { kind: "notice"; icon: "info" | "warning" | "sync" | "fold"; text: string }
  | { kind: "progress"; label: string; done: number; total: number | null }
  | { kind: "check"; command: string; status: CheckStatus; output: string };

export class Turn {
  private static lastKey = 0;
  readonly key = ++Turn.lastKey;
  /** Null for a slash command, and until `turn_started` arrives. */
  readonly number = signal<number | null>(null);
  readonly prompt = signal("");
  readonly items = signal<TurnItem[]>([]);
  readonly result = signal<TurnResult | null>(null);
  attachmentLabels: string[] = [];
  readonly toolsById = new Map<string, ToolItem>();
}

export class Transcript {
  readonly turns = signal<Turn[]>([]);
  /**
   * The most recently submitted prompt. `clear` keeps it, so it is still available after an undo replaces the history.
   */
  readonly lastPrompt = signal("");

  clear(): void {
    this.turns.value = [];
  }

  applyEvent(event: PanelEvent): void {
    switch (event.type) {
      case "prompt_submitted": {
        const turn = this.startTurn();
        turn.attachmentLabels = event.attachmentLabels;
        turn.prompt.value = event.prompt;
        this.lastPrompt.value = event.prompt;
        return;
      }
      case "turn_started": {
        if (event.parent) return;
        const openTurn = this.getOpenTurn();
        const turn = openTurn?.prompt.value && openTurn.number.value === null ? openTurn : this.startTurn();
        turn.number.value = event.turn;
        turn.prompt.value = event.prompt || turn.prompt.value;
        return;
      }
      case "turn_ended":
        if (!event.parent) endTurn(this.getOpenTurn() ?? this.startTurn(), event);
        return;
      case "tool_output": {
        const tool = this.getOpenTurn()?.toolsById.get(event.id);
        if (tool) tool.output.value = (tool.output.value + event.delta).slice(-MAX_STREAMED_OUTPUT_CHARACTERS);
        return;
      }
      case "tool_finished": {
        const tool = this.getOpenTurn()?.toolsById.get(event.id);
        if (!tool) return;
        tool.result.value = event;
        tool.output.value = event.output;
        return;
      }
      case "text":
      case "reasoning": {
        const items = this.getTargetItems(event);
        const lastItem = items.value.at(-1);
        if (lastItem?.kind === event.type && lastItem.message === event.message) lastItem.text.value += event.delta;
        else items.value = [...items.value, { kind: event.type, message: event.message, text: signal(event.delta) }];
        return;
      }
      default: {
        const item = createItem(event);
        if (item) this.addItem(item, event);
      }
    }
  }

  private addItem(item: TurnItem, event: AgentEvent): void {
    const items = this.getTargetItems(event);
    if (item.kind === "tool") this.getOpenTurn()?.toolsById.set(item.call.id, item);
    items.value = [...items.value.filter((existingItem) => !isSuperseded(existingItem, event)), item];
  }

  /** Returns the item list of the tool call `parent`, or else of the open turn. Starts a turn if none is open. */
  private getTargetItems({ parent }: { parent?: string }): Signal<TurnItem[]> {
    const turn = this.getOpenTurn() ?? this.startTurn();
    return (turn.toolsById.get(parent ?? "") ?? turn).items;
  }

  /** Returns the last turn, unless it has ended. */
  private getOpenTurn(): Turn | undefined {
    const lastTurn = this.turns.value.at(-1);
    return lastTurn?.result.value ? undefined : lastTurn;
  }

  /** Ends the open turn, if any, and appends and returns a new one. */
  private startTurn(): Turn {
    const openTurn = this.getOpenTurn();
    const turn = new Turn();
    if (openTurn) endTurn(openTurn, { reason: "done", error: null, verification: null });
    this.turns.value = [...this.turns.value, turn];
    return turn;
  }
}

/** Sets the result of `turn`, removes its progress items, and marks its running tool calls as stopped. */
function endTurn(turn: Turn, result: TurnResult): void {
  turn.result.value = result;
  turn.items.value = turn.items.value.filter((item) => item.kind !== "progress");
  for (const tool of turn.toolsById.values()) {
    if (tool.result.value.status === "running") tool.result.value = { status: "stopped" };
  }
}

/** Returns the item that displays `event`, or undefined if it has none. */
function createItem(event: PanelEvent): TurnItem | undefined {
  switch (event.type) {
    case "tool_started":
      return {
        kind: "tool",
        call: event,
        result: signal<ToolResult>({ status: "running" }),
        output: signal(""),
        items: signal<TurnItem[]>([]),
      };
    case "retry":
      return {
        kind: "notice",
        icon: "sync",
        text: `${event.error.message} Retrying in ${Math.ceil(event.delay)} s.`,
      };
    case "compacted":
      return {
        kind: "notice",
        icon: "fold",
        text: `Compacted the conversation to ${event.tokens_after.toLocaleString()} tokens.`,
      };
    case "notice":
      return { kind: "notice", icon: event.level, text: event.text };
    case "message_joined":
      return { kind: "userMessage", text: event.text };
    case "node":
      return event.state === "started" ? { kind: "workflowNode", text: event.name } : undefined;
    case "progress":
      return { ...event, kind: "progress" };
    case "check":
      return { ...event, kind: "check" };
    default:
      return undefined;
  }
}

/** Returns whether `event` replaces `item`: the text of a retried request, a running check, or a progress bar. */
function isSuperseded(item: TurnItem, event: PanelEvent): boolean {
  if (event.type === "retry") return "message" in item && item.message === event.message;
  if (event.type === "check")
    return item.kind === "check" && item.command === event.command && item.status === "running";
  return item.kind === "progress";
}
