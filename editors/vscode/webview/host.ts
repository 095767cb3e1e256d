/** Sends messages to the extension host. */

import type { Attachment, PanelCommand, WebviewMessage } from "../shared/messages";

export const vscodeApi = acquireVsCodeApi<{ draft: string; attachments: Attachment[] }>();

export function postMessage(message: WebviewMessage): void {
  vscodeApi.postMessage(message);
}

export function executeCommand(name: PanelCommand, uri?: string): void {
  postMessage({ type: "executeCommand", name, uri });
}
