/** The provider setup wizard. The server validates and stores the API key; the extension stores nothing. */

import * as vscode from "vscode";
import { escapeLinks, getErrorMessage } from "../notifications";
import type { ServerManager } from "../server/serverManager";
import { pickOption } from "./pickers";

/** Prompts for a provider and, where required, its endpoint and API key, and sends them to the server. */
export async function connectProvider(server: ServerManager): Promise<void> {
  const providers = await server.sendRequest("choices", { setting: "provider" });
  const provider = await pickOption("Choose a provider", providers);
  if (!provider) return;
  const title = `Connect ${provider}`;
  const group = providers.find(({ value }) => value === provider)?.group;
  const endpoint = group === "custom" ? await promptForEndpoint(title) : {};
  if (!endpoint) return;
  const submitKey = async (key?: string) =>
    (await server.sendRequest("connect", { provider, key, ...endpoint })).message;
  const location = vscode.ProgressLocation.Window;
  const message = await (group === "local"
    ? vscode.window.withProgress({ location, title }, () => submitKey())
    : promptForKey(title, submitKey));
  if (message) void vscode.window.showInformationMessage(escapeLinks(message));
}

/**
 * Prompts for an API key until `submitKey` succeeds, showing each error in the input box. Returns the result of
 * `submitKey`, or undefined if the user cancels.
 */
function promptForKey(title: string, submitKey: (key?: string) => Promise<string>): Promise<string | undefined> {
  const inputBox = Object.assign(vscode.window.createInputBox(), {
    title,
    password: true,
    ignoreFocusOut: true,
    placeholder: "API key",
    prompt: "Paste the key. Leave it empty if none is needed, or if one is set already.",
  });
  return new Promise<string | undefined>((resolve) => {
    inputBox.onDidChangeValue(() => (inputBox.validationMessage = undefined));
    inputBox.onDidHide(() => resolve(undefined));
    inputBox.onDidAccept(async () => {
      if (inputBox.busy) return;
      inputBox.busy = true;
      try {
        resolve(await submitKey(inputBox.value.trim() || undefined));
      } catch (error) {
        inputBox.validationMessage = escapeLinks(getErrorMessage(error));
        inputBox.busy = false;
      }
    });
    inputBox.show();
  }).finally(() => inputBox.dispose());
}

/** Prompts for a custom provider's base URL and model name. Returns undefined if the user cancels. */
async function promptForEndpoint(title: string): Promise<{ base_url: string; model?: string } | undefined> {
  const url = await vscode.window.showInputBox({
    title,
    ignoreFocusOut: true,
    prompt: "The base URL of a Chat Completions API, usually ending in /v1.",
    validateInput: (text) =>
      /^https?:\/\/\S+$/.test(text.trim()) ? undefined : "The URL must start with http:// or https://.",
  });
  if (!url) return undefined;
  const prompt = "The model's name. Leave it empty to use a model that the server lists.";
  const model = await vscode.window.showInputBox({ title, ignoreFocusOut: true, prompt });
  return model === undefined ? undefined : { base_url: url.trim(), model: model.trim() || undefined };
}
