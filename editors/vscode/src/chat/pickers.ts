/** Quick picks and input boxes for settings, sessions and attachments. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { SettingName } from "../../shared/derivedTypes";
import type { Attachment } from "../../shared/messages";
import type { Option, SessionInfo } from "../../shared/protocol";
import {
  createFileAttachment,
  createProblemsAttachment,
  createTerminalAttachment,
  getActiveFileEditor,
} from "../editor/attachments";
import { isEditable } from "../editor/buffers";
import { escapeLinks, showError } from "../notifications";
import type { ServerManager } from "../server/serverManager";

const CONNECT_LABEL = "Connect a provider...";
const SETTING_PLACEHOLDERS = {
  model: "Choose a model, or type PROVIDER/NAME",
  posture: "Choose what the agent may do without approval",
  thinking: "Choose how much the model thinks",
};

interface OptionItem extends vscode.QuickPickItem {
  value?: string;
}

/** Converts `options` to quick pick items, with a separator before each group. */
function createOptionItems(options: Option[]): OptionItem[] {
  const hasCurrentOption = options.some(({ current }) => current);
  const groups = options.map(({ group }) => group);
  const sortedOptions = options.toSorted((a, b) => groups.indexOf(a.group) - groups.indexOf(b.group));
  return sortedOptions.flatMap(({ value, detail, group, current }, index) => {
    const iconPath = hasCurrentOption ? new vscode.ThemeIcon(current ? "check" : "blank") : undefined;
    const item = { value, label: value, description: detail, picked: current, iconPath };
    const startsGroup = group && group !== sortedOptions[index - 1]?.group;
    return startsGroup ? [{ label: group, kind: vscode.QuickPickItemKind.Separator }, item] : [item];
  });
}

/** Shows `picker`, and returns the accepted item, or undefined if it is dismissed. Then disposes of `picker`. */
function waitForSelection<T extends vscode.QuickPickItem>(picker: vscode.QuickPick<T>): Promise<T | undefined> {
  return new Promise<T | undefined>((resolve) => {
    picker.onDidAccept(() => picker.selectedItems[0] && resolve(picker.selectedItems[0]));
    picker.onDidHide(() => resolve(undefined));
    picker.show();
  }).finally(() => picker.dispose());
}

/** Replaces the items of `picker`, and activates the current one unless the user has typed a filter. */
function setPickerItems(picker: vscode.QuickPick<OptionItem>, items: OptionItem[]): void {
  picker.items = items;
  const current = items.find(({ picked }) => picked);
  if (current && !picker.value) picker.activeItems = [current];
}

/** Returns the value of the option that the user picks, or undefined if the user or `token` cancels. */
export async function pickOption(
  prompt: string,
  options: Option[],
  token?: vscode.CancellationToken,
): Promise<string | undefined> {
  const picker = Object.assign(vscode.window.createQuickPick<OptionItem>(), {
    placeholder: prompt,
    matchOnDescription: true,
  });
  token?.onCancellationRequested(() => picker.hide());
  setPickerItems(picker, createOptionItems(options));
  return (await waitForSelection(picker))?.value;
}

export async function promptForSecret(prompt: string, token?: vscode.CancellationToken): Promise<string | undefined> {
  return vscode.window.showInputBox({ prompt: escapeLinks(prompt), password: true, ignoreFocusOut: true }, token);
}

/** Lets the user pick a value for `setting`, and sends it to the server. */
export async function chooseSetting(server: ServerManager, setting: SettingName): Promise<void> {
  const picker = Object.assign(vscode.window.createQuickPick<OptionItem>(), {
    placeholder: SETTING_PLACEHOLDERS[setting],
    busy: true,
  });
  const selection = waitForSelection(picker);
  let listedItems: OptionItem[] = [];
  const updateItems = () => {
    // The user may enter any PROVIDER/NAME, including one that the server does not list.
    const typedName = picker.value.trim();
    const isUnlistedName = /^\S+\/\S+$/.test(typedName) && !listedItems.some(({ value }) => value === typedName);
    const unlistedItems = isUnlistedName ? [{ value: typedName, label: typedName, description: "Use this name" }] : [];
    const connectItem = { label: CONNECT_LABEL, iconPath: new vscode.ThemeIcon("plug"), alwaysShow: true };
    setPickerItems(picker, setting === "model" ? [...listedItems, ...unlistedItems, connectItem] : listedItems);
  };
  if (setting === "model") picker.onDidChangeValue(updateItems);
  try {
    listedItems = createOptionItems(await server.sendRequest("choices", { setting }));
  } catch (error) {
    picker.hide();
    throw error;
  }
  picker.busy = false;
  updateItems();
  const item = await selection;
  if (item?.value) await server.sendRequest("choose", { [setting]: item.value });
  else if (item) await vscode.commands.executeCommand("agentLs.connect");
}

/** Returns the id of the session that the user picks. Each item also has a button that deletes its session. */
export async function pickSession(
  server: ServerManager,
  currentSessionId: string | undefined,
): Promise<string | undefined> {
  const deleteButton = { iconPath: new vscode.ThemeIcon("trash"), tooltip: "Delete Session" };
  const createSessionItem = (session: SessionInfo) => ({
    session,
    label: session.title || "Untitled",
    description: new Date(session.updated * 1000).toLocaleString(vscode.env.language, {
      dateStyle: "medium",
      timeStyle: "short",
    }),
    iconPath: new vscode.ThemeIcon(session.id === currentSessionId ? "check" : "blank"),
    buttons: [deleteButton],
  });
  const items = (await server.sendRequest("sessions", {})).map(createSessionItem);
  const placeholder = items.length ? "Choose a session to continue" : "This workspace folder has no sessions yet";
  const picker = Object.assign(vscode.window.createQuickPick<(typeof items)[number]>(), { items, placeholder });
  picker.onDidTriggerItemButton(({ item }) => deleteSession(server, item.session).catch(showError));
  return (await waitForSelection(picker))?.session.id;
}

/** Deletes the session after the user confirms. */
async function deleteSession(server: ServerManager, { id, title }: SessionInfo): Promise<void> {
  const detail = "Its conversation is lost, and its turns can no longer be undone. Your files stay as they are.";
  if (await vscode.window.showWarningMessage(`Delete the session "${title}"?`, { modal: true, detail }, "Delete")) {
    await server.sendRequest("deleteSession", { session: id });
  }
}

/** Lets the user pick the selection, the problems, the terminal selection or an open file as an attachment. */
export async function pickAttachment(): Promise<Attachment | undefined> {
  const createItem = (
    label: string,
    iconPath: vscode.ThemeIcon,
    createAttachment: () => Attachment | Promise<Attachment>,
  ) => ({ label, iconPath, createAttachment });
  const editor = getActiveFileEditor();
  const selections =
    editor && !editor.selection.isEmpty ? [createFileAttachment(editor.document.uri, editor.selection)] : [];
  const openFileUris = vscode.window.tabGroups.all
    .flatMap((group) => group.tabs)
    .flatMap(({ input }) => (input instanceof vscode.TabInputText && isEditable(input.uri) ? [input.uri] : []));
  const items = [
    ...selections.map((selection) => createItem("Selection", new vscode.ThemeIcon("selection"), () => selection)),
    createItem("Problems", new vscode.ThemeIcon("warning"), createProblemsAttachment),
    createItem("Terminal Selection", new vscode.ThemeIcon("terminal"), createTerminalAttachment),
    ...openFileUris.map((uri) => ({
      ...createItem(path.basename(uri.fsPath), vscode.ThemeIcon.File, () => createFileAttachment(uri)),
      description: vscode.workspace.asRelativePath(uri),
    })),
  ];
  const placeHolder = "Add context. For any other file, type @ in the chat";
  return (await vscode.window.showQuickPick(items, { placeHolder, matchOnDescription: true }))?.createAttachment();
}
