/** The transcript. It scrolls to new content automatically until the user scrolls up. */

import { computed, useSignal, useSignalEffect } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Button, Icon, IconButton } from "../controls";
import { dialogs, isBusy, scrollRequestCount, status, submitPrompt, transcript } from "../state";
import { Welcome } from "../Welcome";
import { TurnView } from "./TurnView";

const AUTO_SCROLL_THRESHOLD_PX = 24;

const hasNoPrompts = computed(() => transcript.turns.value.every((turn) => !turn.prompt.value));

/** Shows a spinner during a turn, and afterwards the button that approves a plan or redoes an undone turn. */
function TranscriptFooter() {
  if (isBusy.value) {
    return dialogs.value.length ? null : (
      <div class="notice" role="status">
        <Icon name="loading" />
        Working…
      </div>
    );
  }
  const lastTurn = transcript.turns.value.at(-1);
  if (lastTurn?.result.value?.reason !== "done") return null;
  const isPlan = status.value?.posture === "plan" && lastTurn.number.value !== null;
  const isUndo = lastTurn.number.value === null && /^\/(undo|restore|back)\b/.test(transcript.lastPrompt.value);
  return (
    <div>
      {isPlan && (
        <Button primary onClick={() => submitPrompt("/build")}>
          Approve the plan and build
        </Button>
      )}
      {isUndo && <Button onClick={() => submitPrompt("/redo")}>Redo</Button>}
    </div>
  );
}

function TurnList() {
  const turns = transcript.turns.value;
  return (
    <>
      {turns.map((turn) => (
        <TurnView key={turn.key} turn={turn} />
      ))}
    </>
  );
}

export function TranscriptView() {
  const scrollContainer = useRef<HTMLDivElement>(null);
  const isAutoScrolling = useSignal(true);
  const lastScrollTop = useRef(0);
  const scrollToEnd = () => scrollContainer.current?.scrollTo({ top: scrollContainer.current.scrollHeight });
  const enableAutoScroll = () => {
    isAutoScrolling.value = true;
    scrollToEnd();
  };

  useSignalEffect(() => {
    if (scrollRequestCount.value) enableAutoScroll();
  });
  useLayoutEffect(() => {
    const resizeObserver = new ResizeObserver(() => isAutoScrolling.value && scrollToEnd());
    for (const element of [scrollContainer.current, scrollContainer.current?.lastElementChild])
      if (element) resizeObserver.observe(element);
    return () => resizeObserver.disconnect();
  }, []);
  const onScroll = ({ currentTarget }: Event) => {
    const { scrollTop, scrollHeight, clientHeight } = currentTarget as HTMLElement;
    if (scrollHeight - scrollTop - clientHeight < AUTO_SCROLL_THRESHOLD_PX) isAutoScrolling.value = true;
    else if (scrollTop < lastScrollTop.current) isAutoScrolling.value = false;
    lastScrollTop.current = scrollTop;
  };
  // Expanding a section must not scroll its header out of view.
  const onClick = ({ target }: Event) => {
    if ((target as Element).closest(".row-button") && !isBusy.value) isAutoScrolling.value = false;
  };

  return (
    <div class="transcript-frame">
      <div
        class="transcript"
        ref={scrollContainer}
        onScroll={onScroll}
        onClick={onClick}
        role="region"
        aria-label="Conversation"
        tabIndex={0}
      >
        {hasNoPrompts.value && <Welcome />}
        <div class="turns">
          <TurnList />
          <TranscriptFooter />
        </div>
      </div>
      {!isAutoScrolling.value && (
        <div class="scroll-to-end">
          <IconButton icon="arrow-down" label="Scroll to the end" onClick={enableAutoScroll} />
        </div>
      )}
    </div>
  );
}
