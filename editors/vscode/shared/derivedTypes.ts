/** Names for parts of the generated protocol types. */

import type { Check, ChooseParams, ProjectParams, Range, ToolFinished, ToolStarted, TurnEnded } from "./protocol";

export type SettingName = Exclude<keyof ChooseParams, keyof ProjectParams>;
export type ToolKind = ToolStarted["kind"];
export type ToolStatus = ToolFinished["status"];
export type CheckStatus = Check["status"];
export type TurnResult = Pick<TurnEnded, "reason" | "error" | "verification">;

/** A file or a range in it, as used in `AskParams` and `ContextItem`. */
export interface FileLocation {
  uri: string;
  range?: Range;
}
