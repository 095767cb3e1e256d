/** Renders a git-style diff. */

import { useMemo, useState } from "preact/hooks";
import { escapeControlCharacters } from "../controls";
import { highlightCode } from "./Code";

const INITIAL_LINE_COUNT = 200;

interface DiffLine {
  kind: "file" | "separator" | "added" | "removed" | "context";
  text: string;
  language: string;
}

const LINE_KINDS: Record<string, DiffLine["kind"]> = { "+": "added", "-": "removed", " ": "context" };

/** Returns the lines of `diff` to display, without git's headers and without blank context at the start and end. */
function parseDiff(diff: string, hasTitle: boolean): DiffLine[] {
  const lines: DiffLine[] = [];
  let inHunk = false;
  let language = "";
  for (const text of diff.replace(/\n$/, "").split("\n")) {
    const kind = inHunk ? LINE_KINDS[text.charAt(0)] : undefined;
    if (kind) lines.push({ kind, text: text.slice(1), language });
    else if (text.startsWith("@@")) {
      if (inHunk) lines.push({ kind: "separator", text: "⋯", language: "" });
      inHunk = true;
    } else if (text.startsWith("diff --git ")) {
      const name = /"?b\/(.*?)"?$/.exec(text.slice(text.search(/ "?b\//)))?.[1] ?? text;
      inHunk = false;
      language = name.split(".").at(-1) ?? "";
      lines.push({ kind: "file", text: name, language: "" });
    } else if (text.startsWith("deleted file ")) lines.push({ kind: "separator", text: "Deleted file", language: "" });
    else if (!/^(--- |\+\+\+ |\\ |index |new file )/.test(text)) lines.push({ kind: "separator", text, language: "" });
  }
  const isBlank = (line?: DiffLine) => line?.kind === "context" && !line.text.trim();
  while (isBlank(lines.at(-1))) lines.pop();
  while (isBlank(lines[1])) lines.splice(1, 1);
  const hidesFileName = hasTitle && lines.filter(({ kind }) => kind === "file").length === 1;
  return hidesFileName ? lines.filter(({ kind }) => kind !== "file") : lines;
}

/** Set `hasTitle` if a title above the diff names its file. The name is then omitted from a single-file diff. */
export function Diff({ diff, hasTitle = true }: { diff: string; hasTitle?: boolean }) {
  const [showsAll, setShowsAll] = useState(false);
  const lines = useMemo(() => parseDiff(diff, hasTitle), [diff, hasTitle]);
  const visibleLines = showsAll ? lines : lines.slice(0, INITIAL_LINE_COUNT);
  return (
    <div class="diff">
      <div>
        {visibleLines.map(({ kind, text, language }) => (
          <div class={`line ${kind}`}>{highlightCode(escapeControlCharacters(text), language)}</div>
        ))}
        {visibleLines.length < lines.length && (
          <button class="link" onClick={() => setShowsAll(true)}>
            Show {lines.length - visibleLines.length} more lines
          </button>
        )}
      </div>
    </div>
  );
}
