/** The type through which commands and UI components receive their dependencies. */

import type { ChatPanel } from "./chat/chatPanel";
import type { ConversationController } from "./chat/conversationController";
import type { DialogManager } from "./chat/dialogManager";
import type { ReviewManager } from "./review/reviewManager";
import type { ServerManager } from "./server/serverManager";

/** The extension's singleton objects. */
export interface Services {
  server: ServerManager;
  panel: ChatPanel;
  conversation: ConversationController;
  dialogs: DialogManager;
  review: ReviewManager;
}
