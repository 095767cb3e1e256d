/** The pages that the panel shows while the server is not ready or the transcript is empty. */

import type { ComponentChildren } from "preact";
import type { PanelCommand, ServerState } from "../shared/messages";
import { Button, Icon, MessageText } from "./controls";
import { executeCommand } from "./host";
import { status } from "./state";

interface EmptyStateProps {
  icon: string;
  title: string;
  text?: string;
  actions?: [label: string, command: PanelCommand][];
  children?: ComponentChildren;
}

function EmptyState({ icon, title, text, actions = [], children }: EmptyStateProps) {
  return (
    <div class="empty-state">
      <Icon name={icon} />
      <h2>{title}</h2>
      {text && (
        <p>
          <MessageText text={text} />
        </p>
      )}
      {actions.map(([label, command], index) => (
        <Button primary={!index} onClick={() => executeCommand(command)}>
          {label}
        </Button>
      ))}
      {children}
    </div>
  );
}

const INSTALL_ACTION: [string, PanelCommand] = ["Install the server", "install"];
const SETUP_PAGES: Record<Exclude<ServerState["kind"], "failed">, EmptyStateProps> = {
  untrusted: {
    icon: "shield",
    title: "This workspace is not trusted",
    text: "The agent edits files and runs commands, so it starts only in a workspace that you trust.",
    actions: [["Manage Workspace Trust", "manageTrust"]],
  },
  noFolder: {
    icon: "folder",
    title: "No folder is open",
    text: "The agent needs a workspace folder.",
    actions: [["Open a folder", "openFolder"]],
  },
  missing: {
    icon: "desktop-download",
    title: "Set up agent-ls",
    text: "The server is not on `PATH`. This extension can install its own copy, with Python 3.14+ or uv.",
    actions: [INSTALL_ACTION, ["Set its path", "settings"]],
  },
  installing: { icon: "loading", title: "Installing the server", text: "Downloading its dependencies." },
  starting: { icon: "loading", title: "Starting" },
  ready: { icon: "check", title: "Ready" },
};

export function ServerSetup({ state }: { state: ServerState }) {
  if (state.kind !== "failed") return <EmptyState {...SETUP_PAGES[state.kind]} />;
  const actions: EmptyStateProps["actions"] = [
    ...(state.installable ? [INSTALL_ACTION] : []),
    ["Try again", "restart"],
    ["Show the log", "showLog"],
  ];
  return <EmptyState icon="error" title="The agent cannot start" text={state.message} actions={actions} />;
}

export function Welcome() {
  if (!status.value) return null;
  if (!status.value.model) {
    const text = "Use a hosted model with your own key, or one that runs on your machine.";
    return (
      <EmptyState
        icon="plug"
        title="Choose a model"
        text={text}
        actions={[
          ["Connect a provider", "connect"],
          ["Browse models", "chooseModel"],
        ]}
      />
    );
  }
  return (
    <EmptyState
      icon="comment-discussion"
      title="What shall we work on?"
      text="You can review every change, and undo every turn."
    >
      <dl>
        <dt>
          <kbd>@</kbd>
        </dt>
        <dd>Mention a file</dd>
        <dt>
          <kbd>/</kbd>
        </dt>
        <dd>Run a command</dd>
        <dt>
          <kbd>Esc</kbd>
        </dt>
        <dd>Stop the agent</dd>
      </dl>
    </EmptyState>
  );
}
