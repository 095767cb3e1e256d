/** Renders the items of a turn: text, reasoning, tool calls, checks and notices. */

import type { Signal } from "@preact/signals";
import { useState } from "preact/hooks";
import type { CheckStatus, ToolKind } from "../../shared/derivedTypes";
import { Button, Collapsible, escapeControlCharacters, Icon, IconButton, LineCounts, MessageText } from "../controls";
import { postMessage } from "../host";
import { Diff } from "../text/Diff";
import { Markdown } from "../text/Markdown";
import type { TextItem, ToolItem, ToolResult, TurnItem } from "./model";

/** A summary up to this length, such as "exit 1", is never truncated. */
const MAX_SHORT_SUMMARY_LENGTH = 12;
/** A long turn renders only its last one to two pages of items, so that the cost of a render does not keep growing. */
const ITEMS_PER_PAGE = 50;
const KIND_ICONS: Record<ToolKind, string> = {
  read: "file",
  search: "search",
  edit: "edit",
  execute: "terminal",
  fetch: "globe",
  think: "checklist",
  other: "tools",
};
const TOOL_ICONS: Record<string, string> = { question: "question", task: "organization", skill: "book" };
const TOOL_LABELS: Record<string, string> = {
  read: "Read",
  ls: "List",
  glob: "Find",
  grep: "Search",
  edit: "Edit",
  write: "Write",
  apply_patch: "Edit",
  bash: "Run",
  job: "Job",
  todo_write: "Plan",
  question: "Ask",
  task: "Subagent",
  webfetch: "Fetch",
  skill: "Skill",
};
const STATUS_ICONS: Partial<Record<ToolResult["status"] | CheckStatus, [icon: string, className: string]>> = {
  running: ["loading", ""],
  error: ["error", "error"],
  failed: ["error", "error"],
  denied: ["circle-slash", "warning"],
  stopped: ["circle-slash", ""],
  skipped: ["circle-slash", ""],
  passed: ["pass", "success"],
};

export function getToolLabel(tool: string): string {
  return TOOL_LABELS[tool] ?? tool.replace(/^mcp__(.*?)__/, "$1: ");
}

/** Scrollable output. Its flex direction is reversed, so that the browser keeps the end visible as the text grows. */
function OutputView({ text }: { text: Signal<string> | string }) {
  return (
    <div class="output">
      <pre>{text}</pre>
    </div>
  );
}

function ToolSummary({ result: { status, summary } }: { result: ToolResult }) {
  const [, added, removed] = /^\+(\d+) -(\d+)$/.exec(summary ?? "") ?? [];
  if (added && removed) return <LineCounts added={Number(added)} removed={Number(removed)} />;
  const text = status === "denied" || status === "stopped" ? status : (summary ?? "");
  return <span class={text.length > MAX_SHORT_SUMMARY_LENGTH ? "summary" : "summary short"}>{text}</span>;
}

function ToolDetails({ tool: { call, result, output, items } }: { tool: ToolItem }) {
  const { diff } = result.value;
  const { command } = call.arguments;
  const isBuiltIn = call.name in TOOL_LABELS;
  return (
    <div class="tool-details">
      {typeof command === "string" && <pre class="command">{escapeControlCharacters(command)}</pre>}
      {!isBuiltIn && <pre class="command">{JSON.stringify(call.arguments, null, 2)}</pre>}
      {items.value.length > 0 ? (
        <div class="subagent-items">
          <TurnItems items={items} />
        </div>
      ) : (
        output.value && !(diff && call.kind === "edit") && <OutputView text={output} />
      )}
      {diff && <Diff diff={diff} />}
    </div>
  );
}

function ToolCallView({ tool }: { tool: ToolItem }) {
  const { call } = tool;
  const result = tool.result.value;
  const [icon, className] = STATUS_ICONS[result.status] ?? [TOOL_ICONS[call.name] ?? KIND_ICONS[call.kind], ""];
  const [path] = call.paths;
  const isStreaming = result.status === "running" && (tool.output.value !== "" || tool.items.value.length > 0);
  const header = (
    <>
      <Icon name={icon} className={className} />
      <span class="label">{getToolLabel(call.name)}</span>
      <span class="truncated" title={call.title}>
        {call.title}
      </span>
      <ToolSummary result={result} />
    </>
  );
  const actions = path && (
    <IconButton icon="go-to-file" label={`Open ${path}`} onClick={() => postMessage({ type: "openFile", path })} />
  );
  return (
    <Collapsible
      class="tool"
      header={header}
      actions={actions}
      defaultOpen={isStreaming || (call.kind === "edit" && Boolean(result.diff))}
    >
      {() => <ToolDetails tool={tool} />}
    </Collapsible>
  );
}

function TextView({ item }: { item: TextItem }) {
  return <Markdown text={item.text.value} />;
}

function ItemView({ item }: { item: TurnItem }) {
  switch (item.kind) {
    case "text":
      return <TextView item={item} />;
    case "reasoning":
      return (
        <Collapsible
          class="reasoning"
          header={
            <>
              <Icon name="lightbulb" />
              Reasoning
            </>
          }
        >
          {() => <TextView item={item} />}
        </Collapsible>
      );
    case "tool":
      return <ToolCallView tool={item} />;
    case "check": {
      const [icon, className] = STATUS_ICONS[item.status] ?? ["pass", ""];
      const header = (
        <>
          <Icon name={icon} className={className} />
          <span class="label">Check</span>
          <span class="truncated">{item.command}</span>
          <span class="summary short">{item.status}</span>
        </>
      );
      return (
        <Collapsible class="tool" header={header} defaultOpen={item.status === "failed"}>
          {() => (
            <div class="tool-details">
              <OutputView text={item.output} />
            </div>
          )}
        </Collapsible>
      );
    }
    case "userMessage":
      return (
        <div class="request">
          <div class="user-message">{item.text}</div>
        </div>
      );
    case "workflowNode":
      return <div class="workflow-node">{item.text}</div>;
    case "notice":
      return (
        <div class="notice">
          <Icon name={item.icon} className={item.icon === "warning" ? "warning" : ""} />
          <span>
            <MessageText text={item.text} />
          </span>
        </div>
      );
    case "progress":
      return (
        <div class="notice">
          {item.label}
          {item.total !== null && <progress value={item.done} max={item.total} />}
        </div>
      );
  }
}

export function TurnItems({ items }: { items: Signal<TurnItem[]> }) {
  const [showsAll, setShowsAll] = useState(false);
  const hiddenCount = showsAll ? 0 : Math.max(0, Math.floor(items.value.length / ITEMS_PER_PAGE) - 1) * ITEMS_PER_PAGE;
  return (
    <>
      {hiddenCount > 0 && (
        <div>
          <Button onClick={() => setShowsAll(true)}>Show {hiddenCount.toLocaleString()} earlier steps</Button>
        </div>
      )}
      {items.value.slice(hiddenCount).map((item) => (
        <ItemView key={item} item={item} />
      ))}
    </>
  );
}
