/** The two rows below the input box: the pickers, the Send and Stop buttons, and the context usage. */

import type { PanelCommand } from "../../shared/messages";
import type { Status } from "../../shared/protocol";
import { Icon, IconButton } from "../controls";
import { executeCommand } from "../host";
import { draft, isBusy, status, workspaceFolderName } from "../state";

const CONTEXT_WARNING_PERCENT = 80;

function PickerButton({ label, value, command }: { label: string; value: string; command: PanelCommand }) {
  return (
    <button
      class={`flat-button picker ${command}`}
      title={label}
      aria-label={label}
      onClick={() => executeCommand(command)}
    >
      <span class="truncated">{value}</span>
      <Icon name="chevron-down" />
    </button>
  );
}

function ContextUsage({ status }: { status: Status }) {
  const { context_tokens: usedTokens, context_window: windowTokens, cost } = status;
  if (!usedTokens) return null;
  const percent = windowTokens ? Math.min(100, Math.round((100 * usedTokens) / windowTokens)) : null;
  const limitText = windowTokens ? ` of ${windowTokens.toLocaleString()}` : "";
  const description = `${usedTokens.toLocaleString()}${limitText} tokens in context`;
  return (
    <span class="context-usage" title={description}>
      {percent !== null && (
        <svg
          viewBox="0 0 16 16"
          role="img"
          aria-label={description}
          class={percent >= CONTEXT_WARNING_PERCENT ? "warning" : ""}
        >
          <circle cx="8" cy="8" r="6" opacity="0.3" />
          <circle
            cx="8"
            cy="8"
            r="6"
            pathLength="100"
            stroke-dasharray={`${percent} 100`}
            transform="rotate(-90 8 8)"
          />
        </svg>
      )}
      {percent === null
        ? `${usedTokens.toLocaleString(undefined, { notation: "compact" })} tokens`
        : `${percent}% of context`}
      {cost ? ` · $${cost.toFixed(cost < 0.1 ? 3 : 2)}` : null}
    </span>
  );
}

export function Toolbar({ onSend }: { onSend: () => void }) {
  const model = status.value?.model;
  const isEmpty = !draft.value.trim();
  return (
    <div class="toolbar">
      <IconButton icon="add" label="Add context" onClick={() => executeCommand("attach")} />
      <PickerButton
        label={`Model: ${model ?? "none"}`}
        value={model?.split("/").at(-1) ?? "Choose a model"}
        command="chooseModel"
      />
      <PickerButton
        label={`Thinking: ${status.value?.thinking ?? "default"}`}
        value={status.value?.thinking ?? "thinking"}
        command="chooseThinking"
      />
      <span class="flex-fill" />
      {isBusy.value && <IconButton icon="stop-circle" label="Stop" onClick={() => executeCommand("cancel")} />}
      {!(isBusy.value && isEmpty) && (
        <IconButton icon="arrow-up" label={isBusy.value ? "Queue" : "Send"} disabled={isEmpty} onClick={onSend} />
      )}
    </div>
  );
}

export function StatusRow() {
  if (!status.value) return <div class="status-row" />;
  const { posture } = status.value;
  return (
    <div class="status-row">
      <PickerButton
        label={`Posture: ${posture}`}
        value={posture.charAt(0).toUpperCase() + posture.slice(1)}
        command="choosePosture"
      />
      {workspaceFolderName.value && (
        <PickerButton
          label={`Folder: ${workspaceFolderName.value}`}
          value={workspaceFolderName.value}
          command="chooseFolder"
        />
      )}
      <span class="flex-fill" />
      <ContextUsage status={status.value} />
    </div>
  );
}
