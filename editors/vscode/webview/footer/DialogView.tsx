/**
 * An approval or a question. It never takes the focus, so that a key press meant for another control cannot answer it.
 */

import { useState } from "preact/hooks";
import type { Dialog, DialogReply } from "../../shared/messages";
import type { Approval, Question } from "../../shared/protocol";
import { Button, Collapsible, escapeControlCharacters, Icon, IconButton, MessageText } from "../controls";
import { executeCommand, postMessage } from "../host";
import { dialogs, focusRequestCount } from "../state";
import { highlightCode } from "../text/Code";
import { Diff } from "../text/Diff";
import { Markdown } from "../text/Markdown";
import { getToolLabel } from "../transcript/TurnItems";

type ReplyHandler = (reply: DialogReply) => void;

function TextInput({ label, onEnter }: { label: string; onEnter: (text: string) => void }) {
  return (
    <input
      aria-label={label}
      placeholder={label}
      onKeyDown={({ key, isComposing, currentTarget: { value } }) => {
        if (key === "Enter" && !isComposing && value.trim()) onEnter(value.trim());
      }}
    />
  );
}

function ApprovalBody({ approval, onReply }: { approval: Approval; onReply: ReplyHandler }) {
  const { tool, subject, reason, diff, rules_file } = approval;
  const subjectPrefix = `\`${subject}\` `; // Removed from `reason`, since the subject is already shown.
  const [rulesText, setRulesText] = useState(approval.rules.join("\n"));
  const rules = rulesText.split("\n").filter((rule) => rule.trim());
  const isCommand = tool === "bash";
  return (
    <>
      <h3>
        <Icon name="shield" className="warning" />
        <span class="flex-fill">
          {isCommand ? "Run this command?" : `${getToolLabel(tool)} ${escapeControlCharacters(subject)}?`}
        </span>
        {diff && (
          <IconButton icon="diff" label="Open in the diff editor" onClick={() => executeCommand("showProposal")} />
        )}
      </h3>
      <div class="details">
        {isCommand && <pre class="command">{highlightCode(escapeControlCharacters(subject), "bash")}</pre>}
        {diff && <Diff diff={diff} />}
      </div>
      <p class="muted">
        <MessageText text={reason.startsWith(subjectPrefix) ? `It ${reason.slice(subjectPrefix.length)}` : reason} />
      </p>
      <div class="buttons">
        <Button primary title="Ctrl+Enter" onClick={() => onReply({ choice: "once" })}>
          Allow
        </Button>
        <Button onClick={() => onReply({ choice: "deny" })}>Deny</Button>
        <TextInput label="Or say what to do instead" onEnter={(text) => onReply({ choice: "deny", reason: text })} />
      </div>
      {approval.rules.length > 0 && (
        <Collapsible class="rules" header="Do not ask again">
          {() => (
            <>
              <textarea
                aria-label="Rules to allow"
                rows={rules.length || 1}
                value={rulesText}
                onInput={(event) => setRulesText(event.currentTarget.value)}
              />
              <div class="buttons">
                <Button onClick={() => onReply({ choice: "session", rules })}>Allow in this session</Button>
                <Button title={`Saved in ${rules_file}`} onClick={() => onReply({ choice: "always", rules })}>
                  Always allow
                </Button>
              </div>
            </>
          )}
        </Collapsible>
      )}
    </>
  );
}

function QuestionBody({ question, onReply }: { question: Question; onReply: ReplyHandler }) {
  return (
    <>
      <h3>
        <Icon name="question" />
        <span class="flex-fill">The agent asks</span>
        <IconButton icon="close" label="Dismiss" onClick={() => onReply({ answer: null })} />
      </h3>
      <div class="details borderless">
        {question.kind === "question" ? <Markdown text={question.text} /> : <MessageText text={question.text} />}
        {question.options.map(({ value, detail }) => (
          <Button onClick={() => onReply({ answer: value })}>
            {value} <span class="muted">{detail}</span>
          </Button>
        ))}
      </div>
      {question.kind === "question" && (
        <TextInput
          label={question.options.length ? "Or type an answer" : "Type an answer"}
          onEnter={(text) => onReply({ answer: text })}
        />
      )}
    </>
  );
}

/** Sends `reply` to the extension host, and returns the focus to the input box. */
export function replyToDialog({ key }: Dialog, reply: DialogReply): void {
  postMessage({ type: "replyToDialog", key, reply });
  focusRequestCount.value++;
}

/**
 * Ignores the second click of a double click, which could otherwise answer the next dialog before the user reads it.
 */
function ignoreRepeatedClick(event: MouseEvent): void {
  if (event.detail > 1) event.stopPropagation();
}

export function DialogView({ dialog }: { dialog: Dialog }) {
  const onReply = (reply: DialogReply) => replyToDialog(dialog, reply);
  const queuedCount = dialogs.value.length - 1;
  return (
    <section
      class="dialog"
      role="alert"
      aria-label={"approval" in dialog ? "Approval" : "Question"}
      onClickCapture={ignoreRepeatedClick}
    >
      {"approval" in dialog ? (
        <ApprovalBody approval={dialog.approval} onReply={onReply} />
      ) : (
        <QuestionBody question={dialog.question} onReply={onReply} />
      )}
      {queuedCount > 0 && <p class="muted">{queuedCount} more waiting</p>}
    </section>
  );
}
