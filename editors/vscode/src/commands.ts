/** The handlers of the `agentLs.` commands, which the palette, menus, keybindings and panel execute. */

import * as vscode from "vscode";
import type { SettingName } from "../shared/derivedTypes";
import type { Attachment } from "../shared/messages";
import type { AskParams, Hunk } from "../shared/protocol";
import { connectProvider } from "./chat/connectProvider";
import { chooseSetting, pickAttachment, pickSession } from "./chat/pickers";
import {
  createFileAttachment,
  createLocation,
  createProblemsAttachment,
  createTerminalAttachment,
  getActiveFileEditor,
} from "./editor/attachments";
import { saveActiveEditorWithoutFormatting } from "./editor/saving";
import { showError, showStatusMessage } from "./notifications";
import { showAllDiffs, showDiff } from "./review/checkpointDiffs";
import { getHunksAtCursor, goToHunk } from "./review/hunkDecorations";
import type { ReviewAction } from "./review/reviewManager";
import type { Services } from "./services";

type CommandHandlers = Record<string, (argument: never) => unknown>;

/** Returns the active editor. Throws if there is none, or if it shows neither a file nor an untitled buffer. */
function requireFileEditor(): vscode.TextEditor {
  const editor = getActiveFileEditor();
  if (!editor) throw new Error("This command needs an active file editor. Open a file, then try again.");
  return editor;
}

/** Submits a request made outside the panel: selects the workspace folder of `params.uri`, and reveals the panel. */
export async function submitFromEditor({ panel, conversation }: Services, params: AskParams): Promise<void> {
  const uri = params.uri && vscode.Uri.parse(params.uri);
  if (uri) conversation.selectWorkspaceFolder(uri);
  await panel.reveal();
  await conversation.submitRequest(params, uri ? [createFileAttachment(uri, params.range).label] : []);
}

function createChatCommands(services: Services): CommandHandlers {
  const { server, panel, conversation } = services;
  const addAttachment = async (attachment: Attachment | undefined) => {
    if (attachment) panel.postMessage({ type: "addAttachment", attachment });
    await panel.focus();
  };
  const createActionHandler = (action: string) => () => {
    const { document, selection } = requireFileEditor();
    const diagnostics = server.convertDiagnostics(
      vscode.languages.getDiagnostics(document.uri).filter(({ range }) => range.intersection(selection)),
    );
    return submitFromEditor(services, { action, diagnostics, ...createLocation(document.uri, selection) });
  };
  const createSettingHandler = (setting: SettingName) => () =>
    conversation.ensureSessionLoaded().then(() => chooseSetting(server, setting));
  return {
    open: () => panel.focus(),
    newSession: () => conversation.submitRequest({ prompt: "/new" }).then(() => panel.focus()),
    sessions: async () => {
      const session = await pickSession(server, conversation.status?.session);
      if (session) await conversation.resumeSession(session).then(() => panel.focus());
    },
    cancel: () => server.executeCommand("cancel"),
    editQueue: async () => {
      const { prompts } = await server.sendRequest("clearQueue", {});
      panel.enqueueEvent({ type: "draft", session: "", text: prompts.join("\n\n") });
    },
    undo: () => submitFromEditor(services, { prompt: "/undo" }),
    redo: () => submitFromEditor(services, { prompt: "/redo" }),
    askSelection: () =>
      addAttachment(createFileAttachment(requireFileEditor().document.uri, requireFileEditor().selection)),
    attach: async () => addAttachment(await pickAttachment()),
    attachFile: (uri?: vscode.Uri) => addAttachment(createFileAttachment(uri ?? requireFileEditor().document.uri)),
    attachProblems: () => addAttachment(createProblemsAttachment()),
    attachTerminal: async () => addAttachment(await createTerminalAttachment()),
    ...Object.fromEntries(
      ["explain", "fix", "refactor", "tests", "document"].map((action) => [action, createActionHandler(action)]),
    ),
    chooseModel: createSettingHandler("model"),
    choosePosture: createSettingHandler("posture"),
    chooseThinking: createSettingHandler("thinking"),
    chooseFolder: async () => {
      const workspaceFolder = await vscode.window.showWorkspaceFolderPick({
        placeHolder: "Choose where the agent works",
      });
      if (workspaceFolder) conversation.selectWorkspaceFolder(workspaceFolder.uri);
    },
    connect: () => connectProvider(server),
  };
}

function createReviewCommands({ review, dialogs }: Services): CommandHandlers {
  const createReviewHandlers = (action: ReviewAction) => ({
    [`${action}All`]: () => review.resolveAllHunks(action),
    [`${action}File`]: (uri?: vscode.Uri) => review.resolveAllHunks(action, uri ?? requireFileEditor().document.uri),
    [`${action}Hunk`]: (hunk?: Hunk) => review.resolveHunks(action, hunk ? [hunk] : getHunksAtCursor(review)),
  });
  return {
    ...createReviewHandlers("keep"),
    ...createReviewHandlers("revert"),
    nextHunk: () => goToHunk(review, 1),
    previousHunk: () => goToHunk(review, -1),
    showDiff: (uri?: vscode.Uri) => showDiff(review, uri ?? requireFileEditor().document.uri),
    showProposal: () => dialogs.showProposal(),
    allowProposal: ({ query }: vscode.Uri) => dialogs.resolveDialog(Number(query), { choice: "once" }),
    denyProposal: ({ query }: vscode.Uri) => dialogs.resolveDialog(Number(query), { choice: "deny" }),
    showChanges: () => showAllDiffs(review),
    saveUnformatted: async () => {
      await saveActiveEditorWithoutFormatting();
      showStatusMessage("Saved without formatting, because this file has unreviewed agent changes.");
    },
  };
}

function createSetupCommands({ server }: Services, log: vscode.OutputChannel): CommandHandlers {
  return {
    install: () => server.install(),
    restart: () => server.restart(),
    trustProject: () => server.executeCommand("trust", {}),
    showLog: () => log.show(),
    settings: () => vscode.commands.executeCommand("workbench.action.openSettings", "@ext:agent-ls.agent-ls"),
    manageTrust: () => vscode.commands.executeCommand("workbench.trust.manage"),
    openFolder: () => vscode.commands.executeCommand("vscode.openFolder"),
  };
}

/** Registers every command. An error that a handler throws is shown as a notification. */
export function registerCommands(services: Services, log: vscode.OutputChannel): vscode.Disposable[] {
  const commands = {
    ...createChatCommands(services),
    ...createReviewCommands(services),
    ...createSetupCommands(services, log),
  };
  return Object.entries(commands).map(([name, handler]) =>
    vscode.commands.registerCommand(`agentLs.${name}`, async (argument: never) => {
      try {
        await handler(argument);
      } catch (error) {
        showError(error);
      }
    }),
  );
}
