/** The message input box and its completion menu. */

import { useSignalEffect } from "@preact/signals";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Option } from "../../shared/protocol";
import { postMessage } from "../host";
import { completions, dialogs, draft, focusRequestCount, isBusy, submitDraft, transcript } from "../state";
import { AttachmentChips, attachPastedImages, implicitAttachment } from "./AttachmentChips";
import { replyToDialog } from "./DialogView";
import { StatusRow, Toolbar } from "./Toolbar";

function CompletionMenu({
  items,
  activeIndex,
  onAccept,
}: {
  items: Option[];
  activeIndex: number;
  onAccept: (item: Option) => void;
}) {
  useLayoutEffect(
    () => document.getElementById(`option-${activeIndex}`)?.scrollIntoView({ block: "nearest" }),
    [activeIndex, items],
  );
  return (
    <ul
      class="completion-menu"
      id="completion-menu"
      role="listbox"
      aria-label="Completions"
      onMouseDown={(event) => event.preventDefault()}
    >
      {items.map((item, index) => (
        <li id={`option-${index}`} role="option" aria-selected={index === activeIndex} onClick={() => onAccept(item)}>
          <span class="name">{item.value}</span>
          <span class="truncated muted">{item.detail}</span>
        </li>
      ))}
    </ul>
  );
}

export function Composer() {
  const textarea = useRef<HTMLTextAreaElement>(null);
  /** The text before the cursor while the completion menu is active, otherwise null. */
  const [query, setQuery] = useState<string | null>(null);
  const [activeIndex, setActiveIndex] = useState(0);
  const completionResult = query === null ? null : completions.value;
  const items = completionResult?.items ?? [];

  useSignalEffect(() => {
    if (focusRequestCount.value) textarea.current?.focus();
  });
  useEffect(() => {
    // VS Code focuses the webview's document, not an element in it.
    const onFocus = () => document.activeElement === document.body && textarea.current?.focus();
    window.addEventListener("focus", onFocus);
    return () => window.removeEventListener("focus", onFocus);
  }, []);

  const onInput = () => {
    if (!textarea.current) return;
    draft.value = textarea.current.value;
    const text = draft.value.slice(0, textarea.current.selectionStart);
    const isCompletable = /^\/.*$|(^|\s)@("[^"\n]*|\S*)$/.test(text);
    if (isCompletable) postMessage({ type: "requestCompletions", text });
    else completions.value = null;
    setQuery(isCompletable ? text : null);
    setActiveIndex(0);
  };
  const acceptCompletion = ({ value }: Option) => {
    if (!completionResult || !textarea.current) return;
    const start = completionResult.text.length - completionResult.replace.length;
    textarea.current.setRangeText(
      value.endsWith("/") ? value : `${value} `,
      start,
      textarea.current.selectionStart,
      "end",
    );
    onInput();
    completions.value = null;
  };
  const onSend = () => {
    submitDraft(implicitAttachment.value);
    setQuery(null);
  };

  /** Returns the handler for a key press, or undefined if the key keeps its default behaviour. */
  const getKeyAction = ({ key, shiftKey, ctrlKey, metaKey, repeat }: KeyboardEvent) => {
    const item = items[activeIndex];
    const [dialog] = dialogs.value;
    if (shiftKey) return undefined;
    if (item && (key === "ArrowDown" || key === "ArrowUp"))
      return () => setActiveIndex((activeIndex + items.length + (key === "ArrowUp" ? -1 : 1)) % items.length);
    if (item && key === "Escape") return () => setQuery(null);
    // Enter accepts the first item only if the typed word is neither empty nor already an exact match.
    const isPartial =
      completionResult?.text === query &&
      completionResult.replace !== "" &&
      !items.some(({ value }) => value === completionResult.replace);
    if (item && (key === "Tab" || (key === "Enter" && (isPartial || activeIndex > 0))))
      return () => acceptCompletion(item);
    // Ignore key repeat, so that holding the key cannot approve consecutive calls.
    if (key === "Enter" && (ctrlKey || metaKey) && !repeat && !draft.value && dialog && "approval" in dialog)
      return () => replyToDialog(dialog, { choice: "once" });
    if (key === "Enter") return onSend;
    if (key === "ArrowUp" && !draft.value)
      return () => (draft.value = transcript.turns.value.findLast((turn) => turn.prompt.value)?.prompt.value ?? "");
    return undefined;
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const action = event.isComposing ? undefined : getKeyAction(event);
    if (action) event.preventDefault();
    action?.();
  };

  return (
    <>
      <div class="composer">
        {items.length > 0 && <CompletionMenu items={items} activeIndex={activeIndex} onAccept={acceptCompletion} />}
        <AttachmentChips />
        <textarea
          ref={textarea}
          rows={1}
          aria-label="Message"
          aria-controls="completion-menu"
          aria-autocomplete="list"
          aria-activedescendant={items.length ? `option-${activeIndex}` : undefined}
          placeholder={isBusy.value ? "Add to this turn" : "Describe what to do"}
          value={draft.value}
          onInput={onInput}
          onKeyDown={onKeyDown}
          onPaste={attachPastedImages}
          onBlur={() => setQuery(null)}
        />
        <Toolbar onSend={onSend} />
      </div>
      <StatusRow />
    </>
  );
}
