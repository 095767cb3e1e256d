/** Renders one turn: its prompt, its items and its result. */

import type { TurnResult } from "../../shared/derivedTypes";
import { Button, CopyButton, Icon, IconButton, MessageText } from "../controls";
import { executeCommand } from "../host";
import { isBusy, submitPrompt, transcript } from "../state";
import type { Turn } from "./model";
import { TurnItems } from "./TurnItems";

const VERIFICATION_STYLES = {
  verified: ["Verified.", "pass", "success"],
  failed: ["Failed.", "error", "error"],
  unverified: ["Not verified.", "unverified", ""],
} as const;

function RestoreButtons({ number }: { number: number }) {
  return (
    <div class="hover-actions">
      <IconButton
        icon="edit"
        label="Edit and resend"
        disabled={isBusy.value}
        onClick={() => submitPrompt(`/back ${number}`)}
      />
      <IconButton
        icon="discard"
        label="Restore to here"
        disabled={isBusy.value}
        onClick={() => submitPrompt(`/restore ${number}`)}
      />
    </div>
  );
}

/**
 * Repeats a conflicting undo, redo or restore with `--force`. Shown only for the latest request, because later the same
 * command would overwrite different changes than the error listed.
 */
function OverwriteButton({ turn }: { turn: Turn }) {
  const prompt = turn.prompt.value;
  const latestTurn = transcript.turns.value.findLast((other) => other.prompt.value);
  if (turn !== latestTurn || !/^\/(undo|redo|restore|back)\b/.test(prompt)) return null;
  return <Button onClick={() => submitPrompt(`${prompt} --force`)}>Overwrite my changes</Button>;
}

function TurnResultView({ result: { reason, error, verification }, turn }: { result: TurnResult; turn: Turn }) {
  const [label, icon, className] = VERIFICATION_STYLES[verification?.status ?? "unverified"];
  return (
    <>
      {verification && !error && (
        <div class="notice">
          <Icon name={icon} className={className} />
          <span>
            <MessageText text={`${label} ${verification.reason}`} />
          </span>
        </div>
      )}
      {reason === "cancelled" && (
        <div class="notice">
          <Icon name="debug-stop" />
          Stopped
        </div>
      )}
      {error && reason !== "cancelled" && (
        <div class="turn-error" role="alert">
          <Icon name="error" className="error" />
          <div>
            <p>
              <MessageText text={error.message} />
            </p>
            {error.kind === "auth" && <Button onClick={() => executeCommand("connect")}>Connect a provider</Button>}
            {error.kind === "conflict" && <OverwriteButton turn={turn} />}
          </div>
        </div>
      )}
    </>
  );
}

export function TurnView({ turn }: { turn: Turn }) {
  const prompt = turn.prompt.value;
  const number = turn.number.value;
  const result = turn.result.value;
  const answer = result && number !== null ? turn.items.value.findLast((item) => item.kind === "text") : undefined;
  return (
    <article class="turn">
      {prompt && (
        <div class="request">
          {number !== null && <RestoreButtons number={number} />}
          <div class="user-message">
            {prompt}
            {turn.attachmentLabels.length > 0 && (
              <div class="chips">
                {turn.attachmentLabels.map((label) => (
                  <span class="chip">{label}</span>
                ))}
              </div>
            )}
          </div>
        </div>
      )}
      <TurnItems items={turn.items} />
      {result && <TurnResultView result={result} turn={turn} />}
      {answer?.kind === "text" && (
        <div class="turn-actions">
          <CopyButton label="Copy the answer" getText={() => answer.text.value} />
        </div>
      )}
    </article>
  );
}
