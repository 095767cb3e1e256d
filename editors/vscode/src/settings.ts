/** Reads the extension's `agentLs.` settings. */

import * as vscode from "vscode";

/** Changing one of these restarts the server. Their scope is `machine`, so VS Code ignores a workspace's values. */
const SERVER_SETTINGS = ["serverPath", "model", "baseUrl", "posture"] as const;

export function getServerSetting(name: (typeof SERVER_SETTINGS)[number]): string | undefined {
  return vscode.workspace.getConfiguration("agentLs").get<string>(name)?.trim() || undefined;
}

export function affectsServer(change: vscode.ConfigurationChangeEvent): boolean {
  return SERVER_SETTINGS.some((name) => change.affectsConfiguration(`agentLs.${name}`));
}

export function isSettingEnabled(name: "attachCurrentFile" | "notifications"): boolean {
  return vscode.workspace.getConfiguration("agentLs").get(name, true);
}
