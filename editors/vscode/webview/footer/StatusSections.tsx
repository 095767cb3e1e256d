/** The collapsible sections above the input box: the plan, the changed files and the queued messages. */

import type { ChangedFile } from "../../shared/messages";
import { Button, Collapsible, Icon, IconButton, LineCounts } from "../controls";
import { executeCommand } from "../host";
import { changedFiles, dialogs, isBusy, status } from "../state";

const TODO_ICONS = { pending: "circle-large-outline", in_progress: "record", completed: "pass" };

export function PlanSection() {
  const todos = status.value?.todos ?? [];
  const completedCount = todos.filter((todo) => todo.status === "completed").length;
  if (completedCount === todos.length && !(completedCount && isBusy.value)) return null;
  const header = (
    <>
      <span class="label">
        Plan {completedCount}/{todos.length}
      </span>
      <span class="truncated muted">{todos.find((todo) => todo.status === "in_progress")?.content}</span>
    </>
  );
  return (
    <Collapsible
      class="status-section"
      header={header}
      defaultOpen={!dialogs.value.length && !changedFiles.value.length}
    >
      {() => (
        <ul aria-label="Plan">
          {todos.map(({ content, status: state }) => (
            <li class={`todo ${state}`} aria-label={`${content}: ${state.replace("_", " ")}`}>
              <Icon name={TODO_ICONS[state]} />
              {content}
            </li>
          ))}
        </ul>
      )}
    </Collapsible>
  );
}

function FileRow({ file }: { file: ChangedFile }) {
  const slashIndex = file.path.lastIndexOf("/");
  return (
    <li class={`changed-file ${file.status}-file`}>
      <button
        class="row-button"
        title={`Compare ${file.path} with the checkpoint`}
        onClick={() => executeCommand("showDiff", file.uri)}
      >
        <Icon name={`diff-${file.status === "deleted" ? "removed" : file.status}`} />
        <span class="name">{file.path.slice(slashIndex + 1)}</span>
        <span class="truncated muted">{file.path.slice(0, Math.max(slashIndex, 0))}</span>
        <LineCounts {...file} />
      </button>
      <IconButton icon="check" label={`Keep ${file.path}`} onClick={() => executeCommand("keepFile", file.uri)} />
      <IconButton icon="discard" label={`Revert ${file.path}`} onClick={() => executeCommand("revertFile", file.uri)} />
    </li>
  );
}

export function ChangedFilesSection() {
  const files = changedFiles.value;
  if (!files.length) return null;
  const sumLines = (side: "added" | "removed") => files.reduce((sum, file) => sum + file[side], 0);
  const header = (
    <>
      <span class="truncated">
        {files.length} file{files.length > 1 && "s"}
        <span class="wide-only">
          {" "}
          changed <LineCounts added={sumLines("added")} removed={sumLines("removed")} />
        </span>
      </span>
    </>
  );
  const actions = (
    <>
      <Button primary onClick={() => executeCommand("keepAll")}>
        Keep all
      </Button>
      <Button onClick={() => executeCommand("revertAll")}>Undo all</Button>
      <IconButton icon="diff-multiple" label="Show all changes" onClick={() => executeCommand("showChanges")} />
    </>
  );
  return (
    <Collapsible class="status-section" header={header} actions={actions} defaultOpen={!dialogs.value.length}>
      {() => (
        <ul aria-label="Changed files">
          {files.map((file) => (
            <FileRow key={file.uri} file={file} />
          ))}
        </ul>
      )}
    </Collapsible>
  );
}

export function QueueSection() {
  const queued = status.value?.queued ?? [];
  if (!queued.length) return null;
  const actions = (
    <IconButton icon="edit" label="Edit the queued messages" onClick={() => executeCommand("editQueue")} />
  );
  return (
    <Collapsible class="status-section" header={`${queued.length} queued`} actions={actions} defaultOpen>
      {() => (
        <ul aria-label="Queued messages">
          {queued.map((text) => (
            <li>
              <Icon name="clock" />
              <span class="truncated">{text}</span>
            </li>
          ))}
        </ul>
      )}
    </Collapsible>
  );
}
