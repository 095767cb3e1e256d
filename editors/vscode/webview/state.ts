/** The webview's state, and the handlers that update it from the extension host's messages. */

import { batch, computed, effect, signal } from "@preact/signals";
import { type Attachment, type HostMessage, INITIAL_PANEL_STATE, type PanelEvent } from "../shared/messages";
import type { CompleteResult } from "../shared/protocol";
import { postMessage, vscodeApi } from "./host";
import { Transcript } from "./transcript/model";

const panelState = signal(INITIAL_PANEL_STATE);
export const serverState = computed(() => panelState.value.server);
export const status = computed(() => panelState.value.status);
export const workspaceFolderName = computed(() => panelState.value.workspaceFolderName);
export const changedFiles = computed(() => panelState.value.changedFiles);
export const dialogs = computed(() => panelState.value.dialogs);
export const currentFile = computed(() => panelState.value.currentFile);
export const isBusy = computed(() => status.value?.busy ?? false);

export const transcript = new Transcript();
export const draft = signal(vscodeApi.getState()?.draft ?? "");
export const attachments = signal(vscodeApi.getState()?.attachments ?? []);
export const completions = signal<(CompleteResult & { text: string }) | null>(null);
/** Increment this to focus the input box. */
export const focusRequestCount = signal(0);
/** Increment this to scroll the transcript to its end. */
export const scrollRequestCount = signal(0);

effect(() => {
  // The state is persisted on every key press, so images are omitted because of their size.
  const persistedAttachments = attachments.value.filter(({ context }) => !("base64" in context));
  vscodeApi.setState({ draft: draft.value, attachments: persistedAttachments });
});

/**
 * The latest request, until it starts a turn. If it ends without one, as `/model` does, its attachments are restored.
 */
let pendingRequest: { prompt: string; attachments: Attachment[] } | undefined;

/** Submits the draft with the attachments and `implicitFile`, then clears the input. Ignores a blank draft. */
export function submitDraft(implicitFile: Attachment | undefined): void {
  const prompt = draft.value.trim();
  if (!prompt) return;
  const request = { prompt, attachments: attachments.value };
  pendingRequest = isBusy.value ? undefined : request;
  postMessage({ type: "submitPrompt", ...request, currentFile: implicitFile });
  batch(() => {
    draft.value = "";
    attachments.value = [];
    scrollRequestCount.value++;
  });
}

/** Submits `prompt` for a button, and focuses the input box because that button is about to disappear. */
export function submitPrompt(prompt: string): void {
  postMessage({ type: "submitPrompt", prompt });
  focusRequestCount.value++;
}

export function addAttachment(attachment: Attachment): void {
  if (!attachments.value.some((other) => isSameAttachment(other, attachment)))
    attachments.value = [...attachments.value, attachment];
}

export function isSameAttachment(a: Attachment, b: Attachment): boolean {
  return a.label === b.label && JSON.stringify(a.context) === JSON.stringify(b.context);
}

/** Inserts `text` before whatever the user has typed since, and focuses the input box. */
function prependToDraft(text: string): void {
  draft.value = [text, draft.value].filter(Boolean).join("\n\n");
  focusRequestCount.value++;
}

function applyEvent(event: PanelEvent): void {
  transcript.applyEvent(event);
  if (event.type === "draft") prependToDraft(event.text);
  if (event.type === "turn_ended" && pendingRequest) {
    if (event.error && !pendingRequest.prompt.startsWith("/")) prependToDraft(pendingRequest.prompt);
    pendingRequest.attachments.forEach(addAttachment);
  }
  if (event.type === "turn_started" || event.type === "turn_ended") pendingRequest = undefined;
}

/**
 * Events buffered until the next frame. Rendering each batch would build a backlog when rendering is slower than the
 * stream.
 */
const pendingEvents: PanelEvent[] = [];

function flushEvents(): void {
  batch(() => pendingEvents.splice(0).forEach(applyEvent));
}

export function handleHostMessage(message: HostMessage): void {
  if (message.type === "appendEvents") {
    if (!pendingEvents.length) requestAnimationFrame(flushEvents);
    for (const event of message.events) pendingEvents.push(event);
    return;
  }
  batch(() => {
    flushEvents();
    switch (message.type) {
      case "updateState":
        panelState.value = { ...panelState.value, ...message.state };
        break;
      case "replaceHistory":
        transcript.clear();
        message.events.forEach(applyEvent);
        scrollRequestCount.value++;
        break;
      case "addAttachment":
        addAttachment(message.attachment);
        break;
      case "showCompletions":
        completions.value = { ...message.completions, text: message.text };
        break;
      case "focusInput":
        focusRequestCount.value++;
    }
  });
}
